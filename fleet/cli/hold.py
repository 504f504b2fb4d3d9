"""`fleet hold`."""

import logging
import math
import os
import shutil
import time
from contextlib import closing
from pathlib import Path

from fleet.control.holds import Hold, check_resource
from fleet.control.reader import FieldReader
from fleet.core.errors import BoxTaken
from fleet.core.identity import HELD, held_tickets
from fleet.core.processes import continue_in_child, start_child, wait_forwarding_signals
from fleet.field import open_field
from fleet.results.documents import hold_document
from fleet.results.tables import holds_table
from fleet.terminal.output import INTERRUPTED, print_json, show, stop_on_signals
from tuner.core.errors import InputError

log = logging.getLogger(__name__)


def show_holds(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        holds = FieldReader(field).holds()
    if as_json:
        print_json(list(map(hold_document, holds)))
    elif holds:
        show(holds_table(holds))
    else:
        log.info("Nothing is held. To hold a box: fleet hold box:NAME -- COMMAND")


def run_hold(resource: str, command: list[str], wait_s: float | None, url: str | None) -> int:
    check_resource(resource)
    if not command:
        raise InputError(f"there is no command to run. Write: fleet hold {resource} -- COMMAND")
    if shutil.which(command[0]) is None:
        raise InputError(
            f"{command[0]!r} is not a program that can be run. For a shell's syntax, write: "
            "-- sh -c '...'"
        )
    held, pid = held_tickets(), os.getpid()
    deadline = time.monotonic() + (math.inf if wait_s is None else wait_s)
    continue_in_child()
    with closing(open_field(url)) as field:
        holders = (view.holder for view in FieldReader(field).holds())
        if any(each.resource == resource and each.id in held for each in holders):
            return _run(command, held)
        program = Path(command[0]).name
        with stop_on_signals() as stop, closing(Hold(field, resource, program, pid)) as hold:
            obstacle = hold.wait(stop.is_set, deadline)
            if stop.is_set():
                return INTERRUPTED
            if obstacle:
                raise BoxTaken(f"{obstacle}, and --wait has run out. The command was not run.")
            return _run(command, [*held, hold.ticket.id])


def _run(command: list[str], held: list[str]) -> int:
    try:
        # Inherited files stay open, such as the pipes of make's jobserver.
        process = start_child(command, env=os.environ | {HELD: " ".join(held)}, close_fds=False)
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run: {error.strerror}.") from None
    return wait_forwarding_signals(process)
