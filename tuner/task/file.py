"""Reads a task from its folder."""

import math
import posixpath
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tuner.core.backends import EVERY_GPU, backends
from tuner.core.config import Shape, label_of
from tuner.core.errors import InputError, suggestion
from tuner.core.reading import read_whole
from tuner.task.captured import CapturedCall, call_stem
from tuner.task.check import check_task, shape_value_error
from tuner.task.families import families
from tuner.task.files import MAX_BYTES, gather, is_inside, module_closure, named_files
from tuner.task.parse import parse_spec, parse_toml
from tuner.task.spec import BY_BASELINE, TaskSpec, function_of, takes_args
from tuner.task.task import Task
from tuner.task.workload import (
    MAX_SHAPES,
    CalledShape,
    ShapeVariables,
    WorkloadSource,
    read_workload,
    too_many_shapes,
)

MAX_TOML_BYTES = 4 * 2**20
WORKLOAD_FILE = "workload.csv"


def load_task(
    argument: str | Path,
    shapes: Sequence[Shape] = (),
    timing: Mapping[str, str] | None = None,
    search: Mapping[str, object] | None = None,
) -> Task:
    """Loads a task from a file, a folder or a family's name. The other arguments override it."""
    return load_tasks([argument], None, shapes, timing, search)[0]


def load_tasks(
    arguments: Sequence[str | Path],
    workload: WorkloadSource | None = None,
    shapes: Sequence[Shape] = (),
    timing: Mapping[str, str] | None = None,
    search: Mapping[str, object] | None = None,
    skip_other_tasks: bool = False,
    seek_until: float = math.inf,
) -> list[Task]:
    """Loads tasks that are tuned together. `workload`, or else `shapes`, replaces their shapes.

    `seek_until` is as in `check_task`.
    """
    try:
        files: dict[str, _TaskFile] = {}
        members = [_tasks_within(Path(each)) or [each] for each in arguments]
        if workload is None and not shapes and len(arguments) == 1 and members != [[*arguments]]:
            workload, skip_other_tasks = Path(arguments[0], WORKLOAD_FILE), True
        for file in map(_read_task_file, chain(*members)):
            if (first := files.setdefault(file.spec.name, file)) is not file:
                raise InputError(
                    f"{first.place} and {file.place} are both the task {file.spec.name!r}. "
                    "Give it once, or change one name."
                )
        variables = {name: file.variables for name, file in files.items()}
        rows = {} if workload is None else read_workload(workload, variables, skip_other_tasks)
        for name, file in files.items():
            if file.spec.workload.file is not None and not (rows.get(name) or shapes):
                path = file.path.parent / file.spec.workload.file
                rows |= read_workload(path, {name: file.variables}, skip_other_tasks=True)
        if sum(map(len, rows.values())) > MAX_SHAPES:
            raise too_many_shapes(", ".join(files))
        changes = {"timing": timing or {}, "search": search or {}}
        return [
            _task_of(file, rows.get(name, []), shapes, changes, seek_until)
            for name, file in files.items()
        ]
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None


def _tasks_within(folder: Path) -> list[str | Path]:
    """The tasks in a folder as `fleet capture` writes it: a workload, and a subfolder each."""
    if (folder / "task.toml").is_file() or not (folder / WORKLOAD_FILE).is_file():
        return []
    return sorted(file.parent for file in folder.glob("*/task.toml"))


def sanitized(task: Task) -> Task:
    """The task with `sanitize = true`."""
    return Task(task.spec.model_copy(update={"sanitize": True}), task.files, task.place, task.calls)


class _TaskFile(NamedTuple):
    path: Path
    place: str
    spec: TaskSpec

    @property
    def variables(self) -> ShapeVariables:
        needed = [each for each in self.spec.shapes[0] if each not in self.spec.variables]
        given = (k for k in self.spec.type_variables if k in {*needed, *self.spec.defaults})
        types = dict.fromkeys(given, self.spec.type_names)
        return ShapeVariables(needed, self.spec.variables, types)


def _read_task_file(argument: str | Path) -> _TaskFile:
    path = _locate(str(argument))
    place = str(argument) if path in families().values() else str(path)
    document = parse_toml(_read(path, MAX_TOML_BYTES), place)
    _require_backends(document.get("kernel"), place)
    if "workload" in document and "shapes" not in document:
        raise InputError(
            f"{place}: 'shapes' is missing. Beside a workload it names the shape variables, so "
            "give one shape, such as: shapes = [{ N = 100000 }]"
        )
    return _TaskFile(path, place, parse_spec(document, place))


def _task_of(
    file: _TaskFile,
    rows: Sequence[CalledShape],
    shapes: Sequence[Shape],
    tables: Mapping[str, Mapping[str, object]],
    seek_until: float,
) -> Task:
    """`tables` has changes to tables of the task file."""
    path, place, spec = file
    wanted = [row.shape for row in rows] or [_complete(shape, spec) for shape in shapes]
    keys = spec.model_dump()
    keys |= {name: keys[name] | dict(changes) for name, changes in tables.items()}
    keys |= {
        "shapes": [_without_defaults(shape, spec) for shape in wanted or spec.shapes],
        "files": _expand(spec.files, path, place),
        "workload": {} if shapes else spec.workload,
    }
    spec = parse_spec(keys, place)
    files = gather(path.parent, _needed_files(spec, path.parent, place), place)
    task = Task(spec, files, place, [row.calls for row in rows])
    check_task(task, [row.place for row in rows], seek_until)
    return task


def _require_backends(kernels: object, place: str) -> None:
    """A stored task may name a backend that is not installed here, but a file may not."""
    for name, table in kernels.items() if isinstance(kernels, dict) else ():
        if isinstance(table, dict) and name not in (*backends(), EVERY_GPU):
            remedy = suggestion(name, backends())
            hint = "" if remedy.endswith("?") else " Or install the package that provides it."
            raise InputError(f"{place}: kernel: unknown backend {name!r}. {remedy}{hint}")


def _read(file: Path, most: int) -> bytes:
    return read_whole(file, most, "Leave large data on the boxes.")


def _locate(argument: str) -> Path:
    path, built_in = Path(argument), families()
    if (path / "task.toml").is_file():
        return path / "task.toml"
    if argument in built_in:
        return built_in[argument]
    if path.is_file():
        return path
    what = "this folder has no task.toml" if path.is_dir() else "no such file, folder or family"
    raise InputError(
        f"{argument}: {what}. Name a task.toml, its folder, or a built-in family. "
        + suggestion(argument, built_in)
    )


def _complete(shape: Shape, spec: TaskSpec) -> Shape:
    needed = {name: size for name, size in spec.shapes[0].items() if name not in spec.variables}
    known = [*needed, *spec.variables]
    for name in shape:
        if name not in known:
            raise InputError(f"--shape: unknown variable {name!r}. {suggestion(name, known)}")
        if why := shape_value_error(spec, name, shape[name]):
            raise InputError(f"--shape: {why}")
    if missing := [name for name in needed if name not in shape]:
        example = label_of(needed | shape).replace(" ", ",")
        raise InputError(f"--shape: {missing[0]!r} is missing. Give them all: --shape {example}")
    return {name: shape[name] for name in known if name in shape}


def _without_defaults(shape: Shape, spec: TaskSpec) -> Shape:
    """Drops the variables that are at their default, so that equal shapes have equal keys."""
    return {name: size for name, size in shape.items() if spec.variables.get(name) != size}


def _expand(patterns: Sequence[str], file: Path, place: str) -> list[str]:
    paths: set[Path] = set()
    for index, pattern in enumerate(patterns):
        if not pattern.strip("./") or not is_inside(pattern):
            raise InputError(f"{place}: files[{index}]: {pattern!r} should lie inside the folder.")
        try:
            matches = list(file.parent.glob(pattern))
        except ValueError as error:
            raise InputError(f"{place}: files[{index}]: {error}.") from None
        if not matches:
            raise InputError(f"{place}: files[{index}]: nothing matches {pattern!r}. Remove it.")
        paths.update(matches, *(match.rglob("*") for match in matches if match.is_dir()))
    return sorted(
        posixpath.normpath(path.relative_to(file.parent).as_posix())
        for path in paths - {file}
        if path.is_file() and "__pycache__" not in path.parts
    )


def _needed_files(spec: TaskSpec, folder: Path, place: str) -> list[str]:
    def read(path: str) -> bytes | None:
        return _read(folder / path, MAX_BYTES) if (folder / path).is_file() else None

    def existing(key: str, path: str) -> str:
        if not (folder / path).is_file():
            beside = [p.name for p in folder.iterdir() if p.suffix == Path(path).suffix]
            remedy = suggestion(path, beside) if beside else "Give its path from the task's folder."
            raise InputError(f"{place}: {key}: there is no file {path!r}. {remedy}")
        return posixpath.normpath(path)

    paths = list(spec.files)
    for shape in spec.shapes if spec.captured is not None else ():
        stem = call_stem(spec.captured or "", shape)
        if (content := read(f"{stem}.json")) is not None:
            buffers = CapturedCall.parse(content, f"{place}: {stem}.json").buffers
            paths += [f"{stem}.json", existing("captured", f"{stem}.py")]
            paths += [existing("captured", each.data) for each in buffers if each.data]
    functions = {"reduce": spec.reduce, "check": spec.check}
    if spec.reference != BY_BASELINE and (spec.reference or spec.check is None):
        functions["reference"] = spec.reference
    for key, text in functions.items():
        if text is not None and takes_args(spec.kernel):
            module, function = function_of(text)
            if not module or not function.isidentifier():
                other = f', or be "{BY_BASELINE}"' if key == "reference" else ""
                raise InputError(
                    f"{place}: {key}: {text!r} should name a file and a function, "
                    f'such as "reference.py:{"scale" if other else key}"{other}.'
                )
            paths += module_closure(existing(key, module), read)
    for index, arg in enumerate(spec.args):
        if arg.data_function and not (arg.data_function[0] and arg.data_function[1].isidentifier()):
            raise InputError(
                f"{place}: args[{index}].data: {arg.data!r} should name a .npy file, or a file and "
                'a function, such as "inputs.py:make".'
            )
        if arg.data is not None:
            existing(f"args[{index}].data", arg.data_function[0] if arg.data_function else arg.data)
            paths += arg.data_files(read)
    for backend, kernel in spec.kernel.items():
        for key, path in kernel.required_files().items():
            existing(f"kernel.{backend}.{key}", path)
        paths += kernel.sources(read).paths
    return paths + named_files(spec.benchmark.command if spec.benchmark else [], read)
