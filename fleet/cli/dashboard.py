"""`fleet tui`. The dashboard is a layer above this one, so it is reached by its entry point."""

import signal
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import entry_points

from fleet.cli.terminal import is_interactive
from fleet.field import open_field
from tuner.errors import InputError


@dataclass(frozen=True)
class Wishes:
    view: str = "fleet"
    readonly: bool = False
    once: bool = False
    light: bool = False


def run_dashboard(url: str | None, wishes: Wishes) -> None:
    found = entry_points(group="fleet.dashboard", name="default")
    if not found:
        raise InputError("the dashboard is not registered. Install Fleet again with pip.")
    # Asked to end, it must first give the terminal back.
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    with closing(open_field(url)) as field:
        if not (wishes.once or is_interactive()):
            raise InputError("the dashboard needs a terminal. For a pipe, add --once.")
        next(iter(found)).load()(field, wishes, lambda: bool(signals))
