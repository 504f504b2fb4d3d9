"""The packages that a Python kernel needs, and whether this box can run it on a device."""

import importlib.util
import os
from collections.abc import Collection

from tuner.backends.base import Device
from tuner.core.backends import CPU, Needs

INTERPRET = "TRITON_INTERPRET"
INTERPRETED = "timed in Triton's interpreter, which says nothing about speed on a GPU"
# The backends whose devices torch numbers as they do.
TORCH_BACKENDS = "cuda", "hip"
_SLOW_TO_IMPORT = "torch", "triton", "numba"
_EXTRAS = "triton", "torch"


def is_interpreting() -> bool:
    """Whether Triton runs kernels on the CPU."""
    return os.environ.get(INTERPRET, "").lower() in ("1", "true", "on", "yes", "y")


def lacking(packages: Collection[str]) -> str:
    """Names those that are not installed, with the remedy. It imports none."""
    if not (absent := [name for name in packages if importlib.util.find_spec(name) is None]):
        return ""
    extra = next((name for name in _EXTRAS if name in absent), None)
    remedy = f' (in a clone of Fleet: pip install ".[{extra}]")' if extra else ""
    return f"it needs {', '.join(absent)}, which this box's Python lacks{remedy}"


def obstacle(needs: Needs, device: Device) -> str:
    if why := lacking(needs.packages):
        return why
    uses_triton = "triton" in needs.packages and needs.device_kind != CPU
    if device.on_host:
        is_idle = uses_triton and not is_interpreting()
        return f"Triton needs a GPU. To check it on the CPU, set {INTERPRET}=1" if is_idle else ""
    if uses_triton and is_interpreting():
        return f"{INTERPRET} is set, so Triton would not use {device.name}. Unset it"
    if device.selector.partition(":")[0] not in TORCH_BACKENDS:
        return f"a Python kernel reaches a GPU through CUDA or HIP, and this is {device.selector}"
    return ""


def to_preload(packages: Collection[str], device: Device) -> tuple[str, ...]:
    """The packages to import once, before workers are forked.

    Triton decides on import whether to interpret, and a builder for a GPU must not.
    """
    later = "triton" if is_interpreting() and not device.on_host else ""
    return tuple(name for name in _SLOW_TO_IMPORT if name in packages and name != later)
