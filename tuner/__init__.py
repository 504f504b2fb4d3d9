"""Tuning on one box: tasks, spaces, strategies and the ladder.

Each public name is imported on first use, as builders and look-ups must start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuner.api.searcher import Searcher
    from tuner.api.tuning import Tuned, tune
    from tuner.api.variants import Choice, Variants
    from tuner.core.errors import InputError, TuningError
    from tuner.interop.look_up import Match, look_up
    from tuner.space.space import Region
    from tuner.strategies.base import Result, Settings, Strategy

__all__ = [
    "Choice",
    "InputError",
    "Match",
    "Region",
    "Result",
    "Searcher",
    "Settings",
    "Strategy",
    "Tuned",
    "TuningError",
    "Variants",
    "look_up",
    "tune",
]
_MODULES = {
    "api.searcher": ["Searcher"],
    "api.tuning": ["Tuned", "tune"],
    "api.variants": ["Choice", "Variants"],
    "core.errors": ["InputError", "TuningError"],
    "interop.look_up": ["Match", "look_up"],
    "strategies.base": ["Region", "Result", "Settings", "Strategy"],
}

if not TYPE_CHECKING:  # Or a type checker would take any name to be there.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"tuner.{module}"), name))
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
