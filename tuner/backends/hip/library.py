"""Finds ROCm's libraries."""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path

from tuner.backends.base import NoDevice
from tuner.core.errors import DeviceError

_VARIABLES = "ROCM_PATH", "HIP_PATH"
_SUFFIXES = ".so", ".so.7", ".so.6"


def load(name: str) -> ctypes.CDLL:
    """Loads a ROCm library. A real installation is preferred to that of `make setup-gpu`."""
    named = filter(None, map(os.environ.get, _VARIABLES))
    others = list(filter(None, [os.environ.get("CONDA_PREFIX"), f"{sys.prefix}/hip"]))
    # torch's build for ROCm brings the libraries with it.
    if torch := importlib.util.find_spec("torch"):
        others += torch.submodule_search_locations or []
    folders = [*(f"{root}/lib/" for root in [*named, "/opt/rocm"]), ""]
    problem = ""
    for folder in [*folders, *(f"{root}/lib/" for root in others)]:
        for path in (f"{folder}lib{name}{suffix}" for suffix in _SUFFIXES):
            try:
                if not folder or Path(path).exists():
                    return ctypes.CDLL(path)
            except OSError as error:
                if folder and not problem:
                    problem = f"cannot be loaded ({error})"
    if problem:
        raise DeviceError(f"lib{name}.so {problem}.")
    raise NoDevice(f"lib{name}.so is not here.")


def include_folders() -> list[Path]:
    """A real installation's include folder, for headers that hiprtc does not have built in."""
    roots = [*filter(None, map(os.environ.get, _VARIABLES)), "/opt/rocm"]
    return [Path(root, "include") for root in roots if Path(root, "include/hip").is_dir()][:1]
