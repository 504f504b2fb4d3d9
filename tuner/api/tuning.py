"""`tuner.tune`. It writes a task and runs `fleet tune` on it, so a script, a notebook and the
command line share one cache and one lock on the device, and no kernel can harm the caller."""

import json
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from tuner.api.arrays import PLACE, Arrays, argument_of, by_name, roles_for
from tuner.api.knobs import Knobs, knob_tables, plain, rule_texts
from tuner.core.config import Config, Shape, Value, flags_of
from tuner.core.errors import InputError, TuningError
from tuner.core.trial import Oracle
from tuner.interop.drafting.draft import Draft
from tuner.interop.drafting.source import BACKENDS, KernelFile, kernel_of, read_kernel
from tuner.interop.drafting.tokens import unit_of
from tuner.measure.values import fits
from tuner.task.files import File, unpack
from tuner.task.parse import parse_spec
from tuner.task.spec import BY_BASELINE

_SUFFIXES = {backend: suffix for suffix, backend in BACKENDS.items()}


@dataclass(frozen=True)
class Tuned:
    """With the `verdict` "tied" no gain was proven, and the config is the baseline.

    `oracle` is "baseline" if nothing was expected: the config then only matches the baseline's
    output. `new_trials` is 0 if all came from the cache.
    """

    config: Config
    time_ms: float
    speedup: float
    verdict: str
    oracle: str
    device: str
    shape: Shape
    new_trials: int

    @property
    def flags(self) -> list[str]:
        """The config as a compiler takes it."""
        return flags_of(self.config)


def tune(
    source: str | PathLike[str],
    args: Sequence[Any] | Mapping[str, Any],
    knobs: Knobs,
    *,
    expected: Mapping[str, ArrayLike] | None = None,
    rules: Iterable[str] = (),
    baseline: Mapping[str, Value] | None = None,
    tolerance: float | None = None,
    roles: Mapping[str, str] | None = None,
    entry: str | None = None,
    flags: Sequence[str] | None = None,
    grid: Sequence[str | int] | None = None,
    block: Sequence[str | int] | None = None,
    name: str | None = None,
    budget: int | None = None,
    time_s: float | None = None,
    strategy: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    timing: Iterable[str] = (),
    quiet: bool = False,
) -> Tuned:
    """Finds the fastest right config of a C, CUDA, HIP or OpenCL kernel, given as text or a path.

    `args` are numpy arrays and numbers, in call order or by name; none is changed. `expected` has
    the right values of each output. Raises `InputError`, or `TuningError` if there is no winner.
    """
    kernel, arrays = _kernel(source, entry), Arrays()
    flags = shlex.split(flags) if isinstance(flags, str) else flags
    values = by_name(kernel.entry, args)
    found = roles_for(kernel.entry, expected, roles or {})
    parameters = kernel.entry.parameters
    arguments = [argument_of(p, values[p.name], found.get(p.name), arrays) for p in parameters]
    sizes = {k: int(v) for k, v in values.items() if isinstance(v, Integral) and int(v) >= 0}
    keys = {
        "name": name or kernel.entry.name,
        "reference": BY_BASELINE,
        "shapes": [sizes],
        "args": arguments,
        "knobs": knob_tables(knobs, PLACE),
        "rules": rule_texts(rules, PLACE),
        "baseline": baseline and {k: plain(value) for k, value in baseline.items()},
        "tolerance": plain(tolerance),
        "kernel": _tables(kernel, {"flags": flags, "grid": grid, "block": block}),
    }
    if expected is not None:
        outputs = {k: np.asarray(each) for k, each in expected.items()}
        for k in (k for k, each in outputs.items() if each.dtype.kind not in "biuf"):
            raise InputError(f"{PLACE}: expected[{k!r}] should be an array of numbers.")
        for k in (k for k, each in outputs.items() if not fits(each.shape, values[k].shape)):
            shapes = f"has the shape {outputs[k].shape}, and {k} has {values[k].shape}"
            raise InputError(f"{PLACE}: expected[{k!r}] {shapes}. Mend one.")
        keys["reference"] = arrays.function("expected", outputs)
    keys = {k: value for k, value in keys.items() if value is not None} | {"files": arrays.carried}
    parse_spec(keys, PLACE)
    options = {
        "budget": budget,
        "time": time_s,
        "strategy": strategy,
        "seed": seed,
        "device": device,
    }
    words = [f"--{option}={value}" for option, value in options.items() if value is not None]
    words += [f"--timing={word}" for word in ([timing] if isinstance(timing, str) else timing)]
    files = kernel.files | arrays.files() | {"task.toml": Draft(keys).toml().encode()}
    return _run(files, words, quiet)


def _kernel(source: str | PathLike[str], entry: str | None) -> KernelFile:
    if not isinstance(source, str) or "(" not in source or Path(source[-8:]).suffix in BACKENDS:
        return read_kernel(Path(source), entry)
    code = unit_of(source).code
    backend = "opencl" if {"__kernel", "get_global_id", "get_local_id"} & set(code) else "c"
    if "__global__" in code:
        backend = "hip" if re.search(r"#\s*include\s*[<\"]hip/", source) else "cuda"
    path = f"kernel{_SUFFIXES[backend]}"
    return kernel_of(path, backend, {path: source.encode()}, [], entry, f"{PLACE}: source")


def _tables(kernel: KernelFile, given: Mapping[str, Sequence[Any] | None]) -> dict[str, Any]:
    """What is written for CUDA goes for HIP too."""
    table: dict[str, Any] = {"source": kernel.path, "entry": kernel.entry.name}
    for key, each in given.items():
        if each is not None:
            table[key] = [each] if isinstance(each, str | int) else list(map(plain, each))
    if kernel.backend == "c" and kernel.uses_openmp:
        table["openmp"] = True
    return dict.fromkeys(["cuda", "hip"] if kernel.backend == "cuda" else [kernel.backend], table)


def _run(files: Mapping[str, bytes], words: list[str], quiet: bool) -> Tuned:
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder, tempfile.TemporaryFile() as out:
        unpack({path: File(content) for path, content in files.items()}, Path(folder))
        command = [sys.executable, "-P", "-m", "fleet", "--log=plain", "tune", folder, "--json"]
        status, errors = _follow([*command, *words], out, quiet)
        out.seek(0)
        text = out.read()
    cause = " ".join(errors).replace(f"{folder}/task.toml", PLACE)
    cause = cause.replace('role = "inout"', '"inout" in `roles`')
    if status:
        raise (InputError if status == 2 else TuningError)(cause or "no config became a winner.")
    report = json.loads(text)
    (winner,) = report["winners"]
    names = "config", "time_ms", "speedup", "verdict", "oracle", "device", "shape"
    tuned = Tuned(**{name: winner[name] for name in names}, new_trials=report["new_trials"])
    if not quiet:
        for each in report["census"]:
            sample = each["samples"][0]["detail"]
            print(f"{each['count']} rejected, {each['status']}: {sample}", file=sys.stderr)
        if caveat := Oracle(tuned.oracle).caveat:
            print(f"Of the winner: {caveat}. Give `expected`.", file=sys.stderr)
    return tuned


def _follow(command: list[str], out: IO[bytes], quiet: bool) -> tuple[int, list[str]]:
    """Passes its progress on, as a notebook shows only what goes through `sys.stderr`."""
    errors: list[str] = []
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.PIPE, errors="replace"
    ) as process:
        try:
            for line in process.stderr or ():
                if errors or line.lower().startswith(("error: ", "traceback")):
                    errors.append(re.sub(r"^[Ee]rror: ", "", line).strip())
                elif not quiet:
                    print(line, end="", file=sys.stderr)
        except BaseException:
            process.send_signal(signal.SIGTERM)  # It ends in good order, and keeps its trials.
            process.communicate()
            raise
    return process.returncode, errors
