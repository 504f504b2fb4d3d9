"""The dashboard. `fleet tui` reaches `run` through the `fleet.dashboard` entry point."""

import gc
import shutil
import sys
from collections.abc import Callable

from fleet.field.base import Field
from fleet.terminal.options import DashboardOptions
from fleet.terminal.output import print_file
from tui.board import PANES
from tuner.core.errors import InputError, suggestion

__all__: list[str] = []

PIPE_SIZE = 120, 40
# How long a key may wait for a thread that is reading the field to let go of the interpreter.
SWITCH_S = 0.0005


def run(field: Field, wishes: DashboardOptions, is_over: Callable[[], bool]) -> None:
    if wishes.view not in PANES:
        raise InputError(
            f"--view: there is no view {wishes.view!r}. {suggestion(wishes.view, PANES)}"
        )
    if wishes.once:
        from tui.once import one_frame

        print_file(one_frame(field, wishes.view, *shutil.get_terminal_size(PIPE_SIZE)))
        return
    from tui.app import Dashboard

    sys.setswitchinterval(SWITCH_S)
    gc.freeze()
    Dashboard(field, wishes, is_over).run()
