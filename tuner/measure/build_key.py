"""What a binary depends on. The shape is not part of that."""

import hashlib
import os
import re
import uuid
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import tuner.backends
from tuner.backends.base import Device, Plans, Source, Toolchain
from tuner.core.config import digest_of
from tuner.task.task import Task

# Of the cache's entries. It is in every key, so those of another format are never read.
FORMAT = 1
# Environment variables that compilers and drivers read while they build.
_VARIABLES = re.compile(
    r"CC|CXX|CPATH|\w+_INCLUDE_PATH|(LD_|DYLD_)?LIBRARY_PATH|LD_RUN_PATH|COMPILER_PATH|SDKROOT"
    r"|MACOSX_DEPLOYMENT_TARGET|(GCC|CCC|NVRTC|NVCC|HIPRTC|AMD_OCL|AMD_COMGR|POCL|IGC)_\w+"
    r"|(CUDA|ROCM|HIP)_(PATH|HOME)"
)
# Source and flags that may bring in a file which Fleet has not found, or the time.
_UNTRACKED_SOURCE = re.compile(
    rb"#[ \t]*(include(_next)?\b(?![ \t]*[\"<])|embed|import)|\.incbin|\.include"
    rb"|__(DATE|TIME|TIMESTAMP)__"
)
_UNTRACKED_FLAG = re.compile(
    r"@|-include|-imacros|--pre-include|-f(auto-)?profile|-fplugin|-specs|-B|-Wl,(?!-rpath).*/|.*=/"
    r"|-l(?!(m|mvec|pthread|rt|dl|gomp|omp)$)"
)


def inputs_digest(
    task: Task, source: Source, device: Device, toolchain: Toolchain, stamp: str
) -> str:
    """Digests all but the config and the launches. `stamp` stands for the files outside the task.

    It is random if a build may have other inputs, so that no other process uses those binaries.
    """
    contents = (task.files[path].content for path in source.files)
    flags = source.table.get("flags") or []
    if any(map(_UNTRACKED_SOURCE.search, contents)) or any(map(_UNTRACKED_FLAG.match, flags)):
        return uuid.uuid4().hex
    return digest_of(
        FORMAT,
        _backends_digest(),
        asdict(replace(source, folder="", variables={}, problems=[], index=0)),
        task.hashes([*source.files, *task.spec.files]),
        [device.backend, device.name, device.driver, toolchain.digest, stamp],
        {name: text for name, text in os.environ.items() if _VARIABLES.fullmatch(name)},
    )


def without_grids(plans: Plans) -> Plans:
    """What a compiler needs of the plans: each distinct entry, block and shared size."""
    launches = (replace(launch, grid=[1, 1, 1]) for plan in plans for launch in plan)
    return [[], list({repr(launch): launch for launch in launches}.values())]


@cache
def _backends_digest() -> str:
    """Fleet's own part in a build: its flags, its checks and the statistics that it reads."""
    files = sorted(Path(tuner.backends.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
