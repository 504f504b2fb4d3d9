"""Finds ROCm's libraries."""

import ctypes
import os
import sys
from pathlib import Path

from tuner.backends.base import NoDevice
from tuner.core.errors import DeviceError

_VARIABLES = "ROCM_PATH", "HIP_PATH"
_SUFFIXES = ".so", ".so.7", ".so.6"


def load(name: str) -> ctypes.CDLL:
    """`make setup-gpu` puts a compiler in the environment; a real installation comes before it."""
    named = filter(None, map(os.environ.get, _VARIABLES))
    others = filter(None, [os.environ.get("CONDA_PREFIX"), f"{sys.prefix}/hip"])
    folders = [*(f"{root}/lib/" for root in [*named, "/opt/rocm"]), ""]
    trouble = ""
    for folder in [*folders, *(f"{root}/lib/" for root in others)]:
        for path in (f"{folder}lib{name}{suffix}" for suffix in _SUFFIXES):
            try:
                if not folder or Path(path).exists():
                    return ctypes.CDLL(path)
            except OSError as error:
                trouble = trouble or f"cannot be loaded ({error})" * bool(folder)
    if trouble:
        raise DeviceError(f"lib{name}.so {trouble}.")
    raise NoDevice(f"lib{name}.so is not here.")


def include_folders() -> list[Path]:
    """Of a real installation, for the headers that hiprtc does not have built in."""
    roots = [*filter(None, map(os.environ.get, _VARIABLES)), "/opt/rocm"]
    return [Path(root, "include") for root in roots if Path(root, "include/hip").is_dir()][:1]
