"""`fleet tui`. The dashboard is a layer above this one, so it is reached by its entry point."""

from collections.abc import Callable
from contextlib import closing
from importlib.metadata import entry_points

from fleet.cli.terminal import is_interactive
from fleet.field import open_field
from fleet.field.base import Field
from tuner.errors import InputError


def open_dashboard(field: Field, is_over: Callable[[], bool] = lambda: False) -> None:
    found = entry_points(group="fleet.dashboard", name="default")
    if not found:
        raise InputError("the dashboard is not registered. Install Fleet again with pip.")
    next(iter(found)).load()(field, is_over)


def run_dashboard(url: str | None) -> None:
    with closing(open_field(url)) as field:
        if not is_interactive():
            raise InputError("the dashboard needs a terminal. For a pipe, use `fleet status`.")
        open_dashboard(field)
