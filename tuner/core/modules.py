"""Imports a task's Python files, in child processes."""

import importlib.util
import sys
from functools import cache
from itertools import count
from pathlib import Path
from types import ModuleType

# What `@tuner.autotune` does for a key without a winner. Inside a trial, it must not tune.
ON_MISS = "FLEET_ON_MISS"

_numbers = count()


@cache
def load_module(file: Path) -> ModuleType:
    """The modules beside the file can be imported from it, by their names or relatively."""
    sys.path.insert(0, str(file.parent))
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location(
        f"fleet_task_{next(_numbers)}", file, submodule_search_locations=[str(file.parent)]
    )
    if spec is None or spec.loader is None:
        raise ImportError("the file's name should end in .py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
