"""The dashboard. `fleet tui` reaches `run` through the `fleet.dashboard` entry point."""

from collections.abc import Callable

from fleet.field.base import Field
from tui.app import Dashboard

__all__: list[str] = []


def run(field: Field, is_over: Callable[[], bool]) -> None:
    Dashboard(field, is_over).run()
