"""`fleet hold`."""

import logging
import math
import os
import shutil
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from fleet.cli.documents import hold_document
from fleet.cli.terminal import INTERRUPTED, print_json, show, stop_on_signals
from fleet.errors import BoxTaken
from fleet.field import open_field
from fleet.holds import Hold, check_resource
from fleet.processes import start_tied
from fleet.survey import Survey
from fleet.tables import holds_table
from tuner.errors import InputError

HELD = "FLEET_HELD"
"""The ids of the tickets that a command runs under, so that it may ask for the same again."""

log = logging.getLogger(__name__)


def show_holds(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        holds = Survey(field).holds()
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
    held, deadline = os.environ.get(HELD, "").split(), time.monotonic() + (wait_s or math.inf)
    with closing(open_field(url)) as field:
        holders = (view.holder for view in Survey(field).holds())
        if any(each.resource == resource and each.id in held for each in holders):
            return _run(command, held)
        with (
            stop_on_signals() as stop,
            closing(Hold(field, resource, Path(command[0]).name)) as hold,
        ):
            obstacle = hold.wait(lambda: stop.is_set() or time.monotonic() > deadline)
            if stop.is_set():
                return INTERRUPTED
            if obstacle:
                raise BoxTaken(f"{obstacle}, and --wait has run out. The command was not run.")
            return _run(command, [*held, hold.ticket.id])


def _run(command: list[str], held: list[str]) -> int:
    """Signals go on to the command, and the hold ends only when that has."""
    try:
        process = start_tied(command, env=os.environ | {HELD: " ".join(held)})
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run: {error.strerror}.") from None
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, frame: _pass_on(process, number))
    status = process.wait()
    return status if status >= 0 else 128 - status


def _pass_on(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        typed = number in (signal.SIGINT, signal.SIGQUIT)
        if typed and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            return  # The terminal has sent it to the command too.
    with suppress(ProcessLookupError):
        os.kill(process.pid, number)
