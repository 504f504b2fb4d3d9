"""Reads a task from its folder."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from tuner.core.backends import EVERY_GPU, backends
from tuner.core.config import Shape, label_of
from tuner.core.errors import InputError, suggestion
from tuner.task.check import check_task
from tuner.task.families import families
from tuner.task.files import MAX_BYTES, gather, is_inside, module_closure, named_files
from tuner.task.parse import parse_spec, parse_toml
from tuner.task.spec import BY_BASELINE, TaskSpec, function_of, takes_args
from tuner.task.task import Task

MAX_TOML_BYTES = 4 * 2**20


def load_task(
    argument: str | Path,
    shapes: Sequence[Shape] = (),
    timing: Mapping[str, str] | None = None,
    search: Mapping[str, object] | None = None,
) -> Task:
    """Loads a task from a file, a folder or a family's name. The other arguments override it."""
    try:
        file = _locate(str(argument))
        place = str(argument) if file in families().values() else str(file)
        document = parse_toml(_read(file, MAX_TOML_BYTES), place)
        _require_backends(document.get("kernel"), place)
        spec = parse_spec(document, place)
        wanted = [_complete(shape, spec) for shape in shapes] or spec.shapes
        changes = {
            "shapes": [_without_defaults(shape, spec) for shape in wanted],
            "search": spec.search.model_dump() | dict(search or {}),
            "timing": spec.timing.model_dump() | dict(timing or {}),
            "files": _expand(spec.files, file, place),
        }
        spec = parse_spec(spec.model_dump() | changes, place)
        paths = _needed_files(spec, file.parent, place)
        task = Task(spec, gather(file.parent, paths, place), place)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None
    check_task(task)
    return task


def _require_backends(kernels: object, place: str) -> None:
    """A stored task may name a backend that is not installed here, but a file may not."""
    for name, table in kernels.items() if isinstance(kernels, dict) else ():
        if isinstance(table, dict) and name not in (*backends(), EVERY_GPU):
            remedy = suggestion(name, backends())
            hint = "" if remedy.endswith("?") else " Or install the package that provides it."
            raise InputError(f"{place}: kernel: unknown backend {name!r}. {remedy}{hint}")


def _read(file: Path, most: int) -> bytes:
    if file.stat().st_size > most:
        raise InputError(f"{file}: is over {most >> 20} MiB. Leave large data on the boxes.")
    return file.read_bytes()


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
    if takes_args(spec.kernel) and spec.reference != BY_BASELINE:
        module, function = function_of(spec.reference)
        if not module or not function.isidentifier():
            raise InputError(
                f"{place}: reference: {spec.reference!r} should name a file and a function, "
                f'such as "reference.py:scale", or be "{BY_BASELINE}".'
            )
        paths += module_closure(existing("reference", module), read)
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
