"""Tuning on one box: tasks, spaces, strategies and the ladder.

What is public is what a plug-in strategy needs. It is imported on first use, as builders import
this package too and must start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuner.space.region import Region
    from tuner.strategies.base import Result, Settings, Strategy

__all__ = ["Region", "Result", "Settings", "Strategy"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module("tuner.strategies.base"), name)
