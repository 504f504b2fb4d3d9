"""Makes a task from the arguments of `tuner.tune`: each array a file, and each number a value."""

import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from tuner.api.aliases import copied, share_buffers
from tuner.api.capture.buffers import npy_bytes
from tuner.api.knobs import Knobs, knob_tables, plain, plain_mapping, rule_texts
from tuner.backends.python.arrays import is_tensor, to_numpy
from tuner.core.config import Shape, Value, digest_of
from tuner.core.errors import InputError, suggestion
from tuner.core.home import home_folder, replacing
from tuner.interop.drafting.c.reader import BACKENDS, Defined, KernelFile, kernel_of, read_kernel
from tuner.interop.drafting.c.signature import Parameter, Signature
from tuner.measure.values import Array, fits
from tuner.task.check import check_task
from tuner.task.files import File
from tuner.task.keys import TypeName
from tuner.task.parse import parse_spec
from tuner.task.spec import BY_BASELINE
from tuner.task.task import Task
from tuner.task.tokens import unit_of

PLACE = "tune"
# Larger arrays stay on this machine, and out of the field.
MAX_BUNDLED_BYTES = 2**20
MAX_KEPT_BYTES = 4 * 2**30
MODULE = "arrays.py"
_ROLES = "in", "out", "inout", "scratch"
_SUFFIXES = {backend: suffix for suffix, backend in reversed(BACKENDS.items())}

Arguments = Sequence[Any] | Mapping[str, Any]
Expected = Mapping[str, ArrayLike]


class KernelDefinition:
    """The part of a task that is the same for every shape.

    `launch` has keys of the kernel's table, and `keys` top-level ones. None is left out of both.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        entry: str | None,
        knobs: Knobs,
        rules: Iterable[str],
        baseline: Mapping[str, Value] | None,
        roles: Mapping[str, str] | None,
        launch: Mapping[str, Sequence[Any] | None],
        keys: Mapping[str, Any],
    ) -> None:
        flags = launch.get("flags") or []
        flags = shlex.split(flags) if isinstance(flags, str) else flags
        self._kernel = _read_source(source, entry, _defined_by(flags))
        self._roles = plain_mapping(roles, f"{PLACE}: roles", '{"y": "inout"}')
        self._keys = {
            "name": self._kernel.entry.function.short_name,
            "knobs": knob_tables(knobs, PLACE),
            "rules": rule_texts(rules, PLACE),
            "baseline": baseline and plain_mapping(baseline, f"{PLACE}: baseline", '{"BLOCK": 64}'),
            "kernel": _kernel_tables(self._kernel, launch),
        } | {key: plain(value) for key, value in keys.items() if value is not None}

    def task(
        self, shape: Shape, args: Arguments, expected: Expected | Callable[..., Expected] | None
    ) -> Task:
        """The task for one call. Its shape has the whole-number arguments, and then `shape`."""
        entry, arrays = self._kernel.entry, ArrayFiles()
        values = _on_host(_by_name(entry, args))
        outputs = _call_with(expected, values, "expected") if callable(expected) else expected
        if expected is not None and not isinstance(outputs, Mapping):
            raise InputError(f'{PLACE}: expected: should be like {{"y": y}}, not {outputs!r:.60}.')
        outputs = outputs and _on_host(outputs)
        owners, roles = share_buffers(values, _roles(self._kernel, outputs, self._roles), PLACE)
        table = [
            _argument(p, values[p.name], roles.get(p.name), owners.get(p.name), arrays)
            for p in entry.parameters
        ]
        sizes: Shape = {
            k: int(v) for k, v in values.items() if isinstance(v, Integral) and int(v) >= 0
        }
        sizes |= {name: size for name, size in shape.items() if name not in sizes}
        reference = BY_BASELINE
        if outputs is not None:
            reference = arrays.function("expected", _checked_outputs(outputs, values, owners))
        keys = {
            "reference": reference,
            "shapes": [sizes],
            "args": table,
            "files": sorted(arrays.bundled),
        }
        check_task(task := task_from(self._keys | keys, self._kernel.files | arrays.files(), PLACE))
        return task


def task_from(keys: dict[str, Any], files: Mapping[str, bytes], place: str) -> Task:
    # An agent parses the dump, where a default of 1 becomes 1.0. It must get the same version.
    dump = parse_spec(keys, place).model_dump(exclude_none=True)
    return Task(parse_spec(dump, place), {k: File(data) for k, data in files.items()}, place)


def calls_of(
    args: Arguments | Callable[..., Arguments], shapes: Iterable[Mapping[str, int]] | None
) -> list[tuple[Shape, Callable[[], Arguments]]]:
    """Each shape with a function that makes its arguments, so that one set is held at a time."""
    if shapes is None and not callable(args):
        return [({}, lambda: args)]
    if shapes is None or not callable(args):
        raise InputError(
            f"{PLACE}: shapes goes with a function as args, such as "
            'args=lambda n: [numpy.ones(n), n], shapes=[{"n": 100}, {"n": 200}].'
        )
    listed = list(shapes) if isinstance(shapes, Iterable) else []
    if not listed or not all(map(_is_shape, listed)):
        raise InputError(f'{PLACE}: shapes: should be like [{{"n": 100}}], not {shapes!r:.60}.')
    sizes: list[Shape] = [{name: int(size) for name, size in shape.items()} for shape in listed]
    return [(shape, partial(_call_with, args, shape, "args")) for shape in sizes]


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, Mapping) and all(
        isinstance(size, Integral) and int(size) >= 0 for size in shape.values()
    )


def _call_with(function: Callable[..., Any], values: Mapping[str, Any], key: str) -> Any:
    """It gets copies of arrays, so that one that works in place cannot change the inputs."""
    return function(**copied(named_by(function, values, key)))


def named_by(function: Callable[..., Any], values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """The values that the function names, as a task's reference gets them."""
    given: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given |= values
        elif name in values:
            given[name] = values[name]
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise InputError(f"{PLACE}: {key}: unknown name {name!r}. {suggestion(name, values)}")
    return given


def _defined_by(flags: Sequence[Any]) -> Defined:
    """The macros of the `-D` flags, which may decide the kernel's signature."""
    found = re.findall(r"^-D\s*(\w+)(?:=(.*))?", "\n".join(map(str, flags)), re.M)
    return {name: text or "1" for name, text in found}


def _read_source(source: str | os.PathLike[str], entry: str | None, known: Defined) -> KernelFile:
    if not isinstance(source, str) or "(" not in source or Path(source[-8:]).suffix in BACKENDS:
        return read_kernel(Path(source), entry, known)
    code = unit_of(source).code
    backend = "opencl" if {"__kernel", "get_global_id", "get_local_id"} & set(code) else "c"
    if "__global__" in code:
        backend = "hip" if re.search(r"#\s*include\s*[<\"]hip/", source) else "cuda"
    path = f"kernel{_SUFFIXES[backend]}"
    return kernel_of(path, {path: source.encode()}, [], entry, f"{PLACE}: source", known)


def _kernel_tables(
    kernel: KernelFile, launch: Mapping[str, Sequence[Any] | None]
) -> dict[str, Any]:
    """The task's `[kernel.*]` tables. A CUDA source also serves as the HIP source."""
    name, template = kernel.entry.function.name, kernel.entry.template
    if not all(each.given for each in template):
        wanted = f"{name}<{', '.join(each.name for each in template)}>"
        raise InputError(f"{PLACE}: {name} is a template. Give its arguments in entry: {wanted}.")
    given = ", ".join(each.given for each in template)
    table: dict[str, Any] = {"source": kernel.path, "entry": f"{name}<{given}>" if given else name}
    for key, each in launch.items():
        if key == "flags" and isinstance(each, str):
            table[key] = shlex.split(each)
        elif each is not None:
            table[key] = [each] if isinstance(each, str | int) else list(map(plain, each))
    if kernel.backend == "c" and kernel.uses_openmp:
        table["openmp"] = True
    return dict.fromkeys(["cuda", "hip"] if kernel.backend == "cuda" else [kernel.backend], table)


def _checked_outputs(
    expected: Expected, values: Mapping[str, Any], owners: Mapping[str, str]
) -> dict[str, Array]:
    outputs = {name: np.asarray(each) for name, each in expected.items()}
    for name, output in outputs.items():
        if output.dtype.kind not in "biuf":
            raise InputError(f"{PLACE}: expected[{name!r}] should be an array of numbers.")
        if not fits(output.shape, values[name].shape):
            raise InputError(
                f"{PLACE}: expected[{name!r}] has the shape {output.shape}, and {name} has "
                f"{values[name].shape}. Make them match."
            )
    for name in outputs.keys() & owners.keys():
        own, other = outputs.pop(name).ravel(), outputs[owners[name]].ravel()
        if not np.array_equal(own, other, equal_nan=True):
            raise InputError(
                f"{PLACE}: {name} and {owners[name]} are one array, but expected has different "
                "values for them. Make them match."
            )
    return outputs


class ArrayFiles:
    """Saves arrays as .npy files, and writes the module whose functions load them."""

    def __init__(self) -> None:
        self.bundled: dict[str, bytes] = {}
        self._lines = ["import numpy"]
        self._kept: list[str] = []

    def function(self, name: str, arrays: Array | Mapping[str, Array]) -> str:
        """Adds a function that returns the arrays, and returns how a task names it."""
        if isinstance(arrays, Mapping):
            result = "{" + ", ".join(f"{k!r}: {self._load(a)}" for k, a in arrays.items()) + "}"
        else:
            result = self._load(arrays)
        return self.define(name, f"def {name}(): return {result}")

    def define(self, name: str, text: str) -> str:
        self._lines.append(text)
        return f"{MODULE}:{name}"

    def files(self) -> dict[str, bytes]:
        self.prune()
        return self.bundled | {MODULE: "\n".join(self._lines).encode()}

    def _load(self, array: Array) -> str:
        return f"numpy.load({self.save(np.ascontiguousarray(array))!r})"

    def save(self, array: Array) -> str:
        """The path of its file. The name is a hash, so that it enters the key."""
        name, data = npy_bytes(array)
        if len(data) <= MAX_BUNDLED_BYTES:
            self.bundled[name] = data
            return name
        return self._keep(name, data)

    def keep_module(self, text: str) -> str:
        """The path of a Python file that stays on this machine."""
        return self._keep(f"{digest_of(text)}.py", text.encode())

    def _keep(self, name: str, data: bytes) -> str:
        if not (path := home_folder("arrays") / name).exists():
            with replacing(path) as file:
                file.write(data)
        os.utime(path)
        self._kept.append(name)
        return str(path)

    def prune(self) -> None:
        total = 0
        with suppress(FileNotFoundError):  # Another process may be pruning too.
            files = home_folder("arrays").glob("[!.]*") if self._kept else ()
            for file in sorted(files, key=lambda file: file.stat().st_mtime, reverse=True):
                total += file.stat().st_size
                if total > MAX_KEPT_BYTES and file.name not in self._kept:
                    file.unlink()


def _by_name(entry: Signature, args: Arguments) -> dict[str, Any]:
    names = [parameter.name for parameter in entry.parameters]
    if not isinstance(args, Sized):
        raise InputError(f"{PLACE}: args: should be a list or a dict, not {args!r:.60}.")
    if isinstance(args, Mapping):
        _check_names("args", args, names)
    if len(args) != len(names):
        raise InputError(
            f"{PLACE}: {entry.function.name} takes {len(names)} arguments ({', '.join(names)}), "
            f"and args has {len(args)}. Give them all."
        )
    given = args if isinstance(args, Mapping) else dict(zip(names, args, strict=True))
    return {name: given[name] for name in names}


def _on_host(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values with tensors as numpy arrays. A tensor that is there twice is copied once."""
    arrays = {id(each): to_numpy(each) for each in values.values() if is_tensor(each)}
    return {name: arrays.get(id(each), each) for name, each in values.items()}


def _check_names(key: str, given: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(
                f"{PLACE}: {key}: unknown name {name!r}. {suggestion(str(name), known)}"
            )


def _roles(
    kernel: KernelFile, expected: Mapping[str, Any] | None, given: Mapping[str, str]
) -> dict[str, str]:
    """The role of each array.

    An array that the kernel writes must be in `expected` or have the role "scratch". Otherwise a
    config could skip writing it, and win.
    """
    roles = kernel.roles
    _check_names("roles", given, list(roles))
    _check_names("expected", expected or {}, list(roles))
    for name, role in given.items():
        if role not in _ROLES:
            raise InputError(f"{PLACE}: roles[{name!r}]: {suggestion(role, _ROLES)}")
    for name, shown in kernel.shown_roles.items() if expected is not None else ():
        if name in (expected or {}):
            roles[name] = "inout" if shown == "inout" else "out"
        else:
            roles[name] = shown or "in"
    roles |= given
    for name, role in roles.items():
        if expected is not None and ("out" in role) != (name in expected):
            remedy = "Leave it out of expected."
            if name not in expected:
                remedy = "Give its right values in expected, or the role 'scratch' in roles."
            raise InputError(f"{PLACE}: the role of {name} is {role!r}. {remedy}")
    return roles


def _argument(
    parameter: Parameter, value: Any, role: str | None, owner: str | None, arrays: ArrayFiles
) -> dict[str, Any]:
    """The entry of the task's `args` for one parameter. A scalar has no `role`."""
    name, declared = parameter.name, "uint8" if parameter.type == "bool" else parameter.type
    declared = declared if declared in get_args(TypeName) else None
    if role is None:
        kind = declared or (value.dtype.name if isinstance(value, np.generic) else None)
        if not isinstance(plain(value), Integral if "int" in (kind or "") else Real):
            raise InputError(f"{PLACE}: '{parameter.spelt}' cannot be {value!r:.60}.")
        if kind is None:
            raise InputError(f"{PLACE}: give {name} a numpy type, such as numpy.float32({value}).")
        number = int(value) if "int" in kind else float(value)
        return {"name": name, "type": kind, "value": number}
    if not isinstance(value, np.ndarray):
        raise InputError(
            f"{PLACE}: {name} should be a numpy array or a tensor, not {type(value).__name__}."
        )
    own = "uint8" if value.dtype.kind == "b" else value.dtype.name
    kind = declared or own
    if own != (needed := "float32" if kind == "bfloat16" else kind):
        raise InputError(
            f"{PLACE}: {name} has the type {value.dtype.name}, and the kernel takes "
            f"'{parameter.spelt}'. Convert it: {name}.astype(numpy.{needed})"
        )
    if value.flags.f_contiguous and not value.flags.c_contiguous:
        raise InputError(
            f"{PLACE}: {name} is in column-major order, and a kernel gets rows. Give {name}.T for "
            f"the same bytes, or numpy.ascontiguousarray({name})."
        )
    arg = {"name": name, "role": role, "type": kind, "shape": list(value.shape) or [1]}
    if owner:
        return arg | {"role": "in", "same_as": owner}
    return arg | ({"data": arrays.function(f"input_{name}", value)} if "in" in role else {})
