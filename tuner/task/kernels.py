"""Which keys of a kernel's table go with which backend, and what they must hold."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from tuner.backends import BACKENDS, COMMAND, GPU_BACKENDS
from tuner.backends.command.words import PROVIDED, placeholders
from tuner.core.errors import suggestion
from tuner.core.objective import ENERGY, POWER, TIME, WALL
from tuner.interop.drafting.tokens import unit_of
from tuner.measure.limits import FLOORS
from tuner.task.launches import Launches
from tuner.task.limit_rules import limit_rules
from tuner.task.spec import SIGNIFICANCE, KernelSpec, commands_of
from tuner.task.task import Task

_GEOMETRY = {"grid", "block", "then"}
_COMMANDS = {"build", "check", "measure", "version", "pattern", "repeats", "device"}
_OWNERS = {
    "kernels with a source": ({"source", "entry", "flags"}, ("c", *GPU_BACKENDS)),
    "[kernel.c]": ({"openmp"}, ("c",)),
    "GPU kernels": (_GEOMETRY, GPU_BACKENDS),
    "cuda and hip; elsewhere the kernel declares its size": ({"shared"}, ("cuda", "hip")),
    "[kernel.command]": (_COMMANDS, (COMMAND,)),
}
# A knob becomes a variable of the commands' environment.
_RESERVED = "PATH", "HOME", "TMPDIR", "PWD", *PROVIDED


def flaws_of(task: Task, backend: str) -> Iterator[str]:
    """The caller stops at the first, since each check counts on those before it."""
    key, kernel = f"kernel.{backend}", task.spec.kernel[backend]
    given = set(kernel.model_dump(exclude_defaults=True))
    given |= {"shared" for step in kernel.then if step.shared}
    for owner, (keys, backends) in _OWNERS.items():
        if backend not in backends:
            yield from (
                f"{key}: {name!r} is for {owner}. Remove it." for name in sorted(given & keys)
            )
    statistics = BACKENDS[backend].statistics
    for table, names, known in (
        ("limits", kernel.limits, statistics),
        ("needs", kernel.needs, tuple(name for name in statistics if name not in FLOORS)),
    ):
        for name in (name for name in names if name not in known):
            yield f"{key}.{table}: unknown limit {name!r}. {suggestion(name, known)}"
    yield from _of_commands(task, kernel) if backend == COMMAND else _of_source(task, backend)


def _of_source(task: Task, backend: str) -> Iterator[str]:
    key, kernel, objective = f"kernel.{backend}", task.spec.kernel[backend], task.objective
    if not kernel.source:
        yield f"""{key}: 'source' is missing. Add it, such as: source = "scale.c\""""
    if not re.fullmatch(r"[A-Za-z_]\w*", task.entry(backend)):
        yield f"{key}: {task.entry(backend)!r} cannot name a function. Set 'entry'."
    if backend in GPU_BACKENDS and not (kernel.grid and kernel.block):
        yield (
            f"{key}: {'block' if kernel.grid else 'grid'!r} is missing. A GPU kernel needs both, "
            'such as: grid = ["ceil(N / BLOCK)"] and block = ["BLOCK"]'
        )
    if backend == "wgpu" and kernel.flags:
        yield f"{key}: wgpu takes no flags. Remove them."
    if objective and (objective.figure not in (ENERGY, POWER) or objective.maximised):
        yield (
            f"objective: [{key}] can be tuned for the lowest {TIME}, {ENERGY} or {POWER}. "
            "Any other figure needs [kernel.command] alone."
        )
    yield from _of_names(task, backend)
    Launches(task, backend)
    limit_rules(task, backend, dict.fromkeys(kernel.needs, 0))


def _of_names(task: Task, backend: str) -> Iterator[str]:
    """A name in another letter case, and a knob that the source would silently ignore."""
    knobs, paths = task.knobs(backend), task.sources(backend).paths
    units = {path: unit_of(task.files[path].content.decode(errors="replace")) for path in paths}
    words = {w for unit in units.values() for part in [unit.code, *unit.directives] for w in part}
    if (entry := task.entry(backend)) not in words:
        for word in (word for word in sorted(words) if word.lower() == entry.lower()):
            yield f"kernel.{backend}.entry: {paths[0]} has no {entry!r}. Did you mean {word!r}?"
    unused = {name.lower(): name for name in knobs if name not in words}
    for path, unit in units.items():
        depth, undefined = 0, set()
        for word, *rest in unit.directives:
            depth += word.startswith("if") - (word == "endif")
            undefined |= set(rest[:1] * (word == "undef"))
            if word == "define" and not depth and rest and rest[0] in knobs.keys() - undefined:
                yield (
                    f"knobs.{rest[0]}: {path} defines it, whatever the config says. "
                    f"Put that line under #ifndef {rest[0]}."
                )
            for name in rest if word.startswith(("if", "elif")) else ():
                if name.lower() in unused and name not in knobs and name != "defined":
                    knob = unused[name.lower()]
                    yield f"knobs.{knob}: {path} has no {knob!r}. Did you mean {name!r}?"


def _of_commands(task: Task, kernel: KernelSpec) -> Iterator[str]:
    key, names = f"kernel.{COMMAND}", [*task.knobs(COMMAND), *task.variables]
    if kernel.measure is None:
        yield f"""{key}: 'measure' is missing. Add it, such as: measure = ["./bench"]"""
    if kernel.check is None:
        yield (
            f"{key}: 'check' is missing, so a wrong config could win. Give the command of your "
            f'tests, such as check = ["./tests"]; or, if there are none, check = "{SIGNIFICANCE}".'
        )
    for name in (name for name in names if name in _RESERVED):
        yield f"{key}: {name} would replace the commands' own variable of that name. Rename it."
    for step, words in commands_of(kernel).items():
        known = list(PROVIDED) if step == "version" else [*names, *PROVIDED]
        for name in (name for name in placeholders(words) if name not in known):
            if name in names:
                yield f"{key}.version: it is run once for all configs, so it has no {name}."
            # Other braces may be the command's own, as awk's are.
            if get_close_matches(name.lower(), [each.lower() for each in known], cutoff=0.75):
                yield f"{key}.{step}: unknown name {name!r}. {suggestion(name, known)}"
    if kernel.pattern is not None:
        yield from _of_pattern(kernel.pattern, task.spec.objective.figure)


def _of_pattern(text: str, figure: str) -> Iterator[str]:
    key = f"kernel.{COMMAND}.pattern"
    try:
        pattern = re.compile(text)
    except re.error as error:
        yield f"{key}: {error}. Write a Python regular expression."
        return
    if not pattern.groupindex and pattern.groups != 1:
        yield f"{key}: needs one group in parentheses for the figure, or groups with names."
    if pattern.groupindex and figure not in (*pattern.groupindex, WALL, ENERGY, POWER):
        yield f"{key}: no group is named after the objective. Add one: (?P<{figure}>[0-9.]+)"
