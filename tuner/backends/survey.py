"""Asks each GPU backend for its devices, in a child process: a driver may crash or hang."""

import importlib.util
import os
import pkgutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tuner.backends.base import Device, NoDevice
from tuner.backends.cpu import usable_cores
from tuner.backends.gpu.identity import DeviceInfo, device_of
from tuner.core.backends import BUILT_IN, backends
from tuner.core.errors import DeviceError, InputError, suggestion
from tuner.isolate.child import Child, ChildDied, ChildTimeout
from tuner.isolate.serve import Limit

LIMIT_S = 60
VARIABLE = "FLEET_BACKENDS"
_GPU_NODES = "nvidia[0-9]*", "dri/renderD*", "kfd", "dxg", "mali*", "nvgpu*"


@dataclass(frozen=True)
class SurveyResult:
    """A backend's devices; or why it has none, and what to do about that.

    `failed` means that its driver is here and does not work, so a GPU may have been missed.
    """

    backend: str
    devices: list[Device] = field(default_factory=list)
    problem: str = ""
    remedy: str = ""
    failed: bool = False


def enabled_backends() -> list[str]:
    """In the order of preference. On a Mac, OpenCL is deprecated and Metal is not."""
    named = os.environ.get(VARIABLE, "").replace(",", " ").split()
    for name in named:
        if name not in backends():
            raise InputError(
                f"{VARIABLE}: unknown backend {name!r}. {suggestion(name, backends())}"
            )
    return named or sorted(backends(), key=lambda name: sys.platform == "darwin" and name != "wgpu")


def may_have_a_gpu() -> bool:
    return sys.platform != "linux" or any(any(Path("/dev").glob(node)) for node in _GPU_NODES)


def survey(names: Sequence[str]) -> list[SurveyResult]:
    with ThreadPoolExecutor(max(1, len(names))) as pool:
        return list(pool.map(_ask, names))


def lacking_module(name: str) -> SurveyResult | None:
    module = backends()[name].module
    try:
        if not module or importlib.util.find_spec(module):
            return None
    except ImportError:
        pass
    remedy = (
        f'In a clone of Fleet, run: pip install ".[{name}]"' if name in BUILT_IN else "Install it."
    )
    return SurveyResult(name, problem=f"the Python module {module} is not installed", remedy=remedy)


def _ask(name: str) -> SurveyResult:
    if lacking := lacking_module(name):
        return lacking
    backend = backends()[name]
    with (
        tempfile.TemporaryDirectory(prefix="fleet-") as scratch,
        closing(Child(f"{__name__}:Surveyor", {}, usable_cores(), Path(scratch))) as child,
    ):
        try:
            seen, absence = child.call("look", function=backend.survey)
            if devices := [device_of(name, at, DeviceInfo(**each)) for at, each in enumerate(seen)]:
                return SurveyResult(name, devices)
            return SurveyResult(name, problem=absence, remedy=f"Install {backend.driver}.")
        except DeviceError as error:
            problem = str(error).rstrip(".")
        except ChildDied as death:
            last = death.stderr.rpartition("\n")[2][:300]
            problem = f"it ended with {death.how}" + f": {last}" * bool(last)
        except ChildTimeout:
            problem = f"its driver gave no answer in {LIMIT_S} s"
    return SurveyResult(name, [], problem, f"Repair or reinstall {backend.driver}.", failed=True)


class Surveyor:
    def __init__(self, limit: Limit) -> None:
        self._limit = limit

    def look(self, function: str) -> tuple[list[DeviceInfo], str]:
        """The devices, and the reason to give if there are none."""
        self._limit(LIMIT_S)
        try:
            return list(pkgutil.resolve_name(function)()), "it finds no device"
        except NoDevice as absence:
            return [], str(absence).rstrip(".")
