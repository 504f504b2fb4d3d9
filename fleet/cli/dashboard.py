"""`fleet tui`. The dashboard is a layer above this one, so it is reached by its entry point."""

import os
import signal
import threading
import time
from contextlib import closing
from importlib.metadata import entry_points

from fleet.field import open_field
from fleet.terminal.options import DashboardOptions
from fleet.terminal.output import is_interactive
from tuner.core.errors import InputError

LOOK_S = 0.5


def run_dashboard(url: str | None, wishes: DashboardOptions) -> None:
    found = entry_points(group="fleet.dashboard", name="default")
    if not found:
        raise InputError("the dashboard is not registered. Install Fleet again with pip.")
    # Asked to end, it must first give the terminal back.
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    with closing(open_field(url)) as field:
        if not (wishes.once or is_interactive()):
            raise InputError("the dashboard needs a terminal. For a pipe, add --once.")
        if not wishes.once:
            threading.Thread(target=_end_with_the_terminal, daemon=True).start()
        next(iter(found)).load()(field, wishes, lambda: bool(signals))


def _end_with_the_terminal() -> None:
    """Where no SIGHUP comes, Textual would spin on a closed terminal for ever, deaf to SIGTERM."""
    terminal = os.dup(0)
    while os.isatty(terminal):
        time.sleep(LOOK_S)
    os._exit(128 + signal.SIGHUP)
