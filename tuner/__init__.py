"""Tuning on one box: tasks, spaces, strategies and the ladder.

Each public name is imported on first use, since builders and look-ups must start quickly. Those
that tune need a field and an agent, so they come from `fleet.api`: the one exception to the layers.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet.api.autotune.decorator import autotune
    from fleet.api.kernel import Tuned, TunedTrial, TuningProgress, tune
    from fleet.api.tune_kernel import tune_kernel
    from fleet.api.workload import tune_workload
    from tuner.api.searcher import Searcher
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
    "TunedTrial",
    "TuningError",
    "TuningProgress",
    "Variants",
    "autotune",
    "look_up",
    "tune",
    "tune_kernel",
    "tune_workload",
]
_MODULES = {
    "fleet.api.autotune.decorator": ["autotune"],
    "fleet.api.kernel": ["Tuned", "TunedTrial", "TuningProgress", "tune"],
    "fleet.api.tune_kernel": ["tune_kernel"],
    "fleet.api.workload": ["tune_workload"],
    "tuner.api.searcher": ["Searcher"],
    "tuner.api.variants": ["Choice", "Variants"],
    "tuner.core.errors": ["InputError", "TuningError"],
    "tuner.interop.look_up": ["Match", "look_up"],
    "tuner.strategies.base": ["Region", "Result", "Settings", "Strategy"],
}

if not TYPE_CHECKING:  # Otherwise a type checker would accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module), name))
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
