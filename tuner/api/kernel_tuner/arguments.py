"""The task's `args`, and what their outputs are checked against."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from tuner.api.capture.source import SourceWriter
from tuner.api.kernel_task import ArrayFiles
from tuner.api.kernel_tuner.formulas import PLACE
from tuner.backends.dtypes import dtype_named
from tuner.backends.python.arrays import dtype_name, is_array, to_numpy
from tuner.core.errors import InputError
from tuner.core.types import NARROW, TYPE_BYTES
from tuner.measure.values import Array
from tuner.task.arguments import INFINITY
from tuner.task.spec import BY_BASELINE

log = logging.getLogger(__name__)

# That of numpy.allclose, which Kernel Tuner checks with.
RELATIVE_TOLERANCE = 1e-5
DEFAULT_ATOL = 1e-6

# The task has only this. The program's own function stays in a file on this machine.
_CHECK = """
from pathlib import Path
from tuner.core.modules import load_module
def verify({names}):
    if not (file := Path({path!r})).exists():
        raise ImportError("verify runs only on the machine that called tune_kernel")
    if any(each.size and (each != each).all() for each in [{unproven}]):
        return False
    verdict = load_module(file).accepts([{results}])
    assert verdict is not None, "it returned None, which Kernel Tuner takes as False. Return True"
    return bool(numpy.all(verdict))
"""
_ALLCLOSE = """
from tuner.measure.outputs import assert_allclose
def allclose(expected, {names}):
    assert_allclose(dict({pairs}), expected, {atol!r})
"""


def argument_keys(
    arguments: Any,
    symbols: Any,
    answer: Any,
    verify: Any,
    atol: float | None,
    arrays: ArrayFiles,
    role_shown: Callable[[int], str | None],
) -> dict[str, Any]:
    """The task's keys for the arguments and the check. Arrays start with the caller's values.

    With no answer, every array is an output. With one, those that it leaves out are not checked.
    """
    if not isinstance(arguments, list | tuple):
        raise InputError(f"{PLACE}: arguments: should be a list, not {arguments!r:.60}.")
    if not isinstance(symbols, Mapping):
        raise InputError(f'{PLACE}: cmem_args: should be like {{"d_filter": array}}.')
    if not (answer is None or (isinstance(answer, list | tuple) and len(answer) == len(arguments))):
        raise InputError(
            f"{PLACE}: answer: should be a list of {len(arguments)}, one for each argument, with "
            "None for those that are not checked."
        )
    values = {f"arg{i}": _numpy(each, f"arguments[{i}]") for i, each in enumerate(arguments)}
    buffers = {name: each for name, each in values.items() if isinstance(each, np.ndarray)}
    given = {
        name: _numpy(each if is_array(each) else np.asarray(each), f"answer[{at}]")
        for at, (name, each) in enumerate(zip(values, answer or (), strict=False))
        if each is not None
    }
    for name in given.keys() - buffers.keys():
        if verify is None and not _holds_its_answer(values[name], given[name]):
            raise InputError(
                f"{PLACE}: answer[{name[3:]}]: arguments[{name[3:]}] is a scalar, which a kernel "
                "cannot change. Put each answer at the place of its array."
            )
    answered = [name for name in buffers if name in given]
    outputs = answered or list(buffers)
    # The proof of the check leaves out the inputs, which may be listed as their own answers.
    inputs = [] if answered else list(buffers)
    for name in (k for k in answered if _holds_its_answer(buffers[k], given[k])):
        if _is_input(name, role_shown):
            inputs.append(name)
        else:
            values[name] = np.zeros_like(buffers[name])
    if answered and inputs == answered and verify is None:
        raise InputError(
            f"{PLACE}: answer: has only inputs ({', '.join(inputs)}), so a kernel that does "
            "nothing would pass. Give the answer for an output."
        )
    types: dict[str, Any] = {}
    args = [
        _argument(name, value, "inout" if name in outputs else "scratch", types, arrays)
        for name, value in values.items()
    ]
    for at, (symbol, value) in enumerate(symbols.items()):
        array = np.atleast_1d(_numpy(value, f"cmem_args[{symbol!r}]"))
        args.append(_argument(f"cmem{at}", array, "in", types, arrays) | {"symbol": symbol})
    is_allclose, atol = atol is not None, DEFAULT_ATOL if atol is None else atol
    keys: dict[str, Any] = {"args": args, "types": types or None, "constant": inputs, "atol": atol}
    if verify is not None:
        accepts = _bound(verify, answer and list(map(given.get, values)), atol)
        if not answered:
            _refuse_idle_kernel(accepts, [each.copy() for each in values.values()])
        results = (_result(name, values[name]) if name in outputs else "None" for name in values)
        names = {"names": outputs, "unproven": inputs, "results": results}
        texts = {key: ", ".join(each) for key, each in names.items()}
        text = _CHECK.format(path=_kept(accepts, arrays), **texts)
        return keys | {"check": arrays.define("verify", text)}
    if not answered:
        return keys | {"reference": BY_BASELINE}
    answers = {name: _answer_for(buffers[name], given[name], name) for name in outputs}
    if is_allclose:
        pairs = ", ".join(f"{name}={name}" for name in outputs)
        text = _ALLCLOSE.format(names=", ".join(outputs), pairs=pairs, atol=atol)
        keys["check"] = arrays.define("allclose", text)
    return keys | {"reference": arrays.function("answer", answers)}


def _holds_its_answer(value: Any, answer: Any) -> bool:
    if value.size != answer.size:
        return False
    return np.array_equal(value, answer.reshape(value.shape), equal_nan=value.dtype.kind in "fc")


def _is_input(name: str, role_shown: Callable[[int], str | None]) -> bool:
    """Only the source tells an input from an output that holds its answer already."""
    at = int(name.removeprefix("arg"))
    same = f"{PLACE}: answer[{at}] equals arguments[{at}]"
    if (role := role_shown(at)) is None:
        raise InputError(
            f"{same}, so a kernel that skips it would pass. For an input, make the answer None. "
            "For an output, fill the argument with other values."
        )
    if role != "in":
        log.warning("%s, which the kernel writes. It starts as zeros instead.", same)
    return role == "in"


def _bound(verify: Any, answer: Any, atol: float) -> Callable[..., Any]:
    """`verify` as a function of the results alone."""
    if not callable(verify):
        raise InputError(f"{PLACE}: verify: should be a function, not {verify!r:.60}.")
    takes_atol = "atol" in inspect.signature(verify).parameters
    return partial(verify, answer, **{"atol": atol} if takes_atol else {})


def _refuse_idle_kernel(accepts: Callable[..., Any], untouched: Sequence[Any]) -> None:
    passes = False
    with suppress(Exception):
        passes = bool(np.all(accepts(untouched)))
    if passes:
        raise InputError(
            f"{PLACE}: verify: the check cannot fail: a kernel that does nothing would pass. Make "
            "it test the outputs."
        )


def _kept(accepts: Callable[..., Any], arrays: ArrayFiles) -> str:
    """The path of a file on this machine that has the function's source, and all that it uses."""

    def load(array: Any) -> str:
        return f"{writer.expression(np.load)}({arrays.save(_savable(to_numpy(array)))!r})"

    writer = SourceWriter("", ["accepts"], load)
    try:
        text = writer.text("A program's verify.", f"accepts = {writer.expression(accepts)}")
    except InputError as error:
        raise InputError(f"{PLACE}: verify: {error}") from None
    return arrays.keep_module(text)


def _result(name: str, value: Any) -> str:
    """The expression that gives an output the shape of its argument again."""
    return f"{name}.T" if np.isfortran(value) else f"{name}.reshape({value.shape})"


def _numpy(value: Any, key: str) -> Array | np.generic:
    if not (isinstance(value, np.generic) or is_array(value)):
        raise InputError(
            f"{PLACE}: {key}: the type {type(value).__name__} is not supported. Give a numpy "
            "array, a tensor or a numpy scalar, such as numpy.int32(1)."
        )
    found = value if isinstance(value, np.ndarray | np.generic) else to_numpy(value)
    if found is not value and dtype_name(value) in NARROW:
        found = found.astype(dtype_named(dtype_name(value)))
    if found.dtype.hasobject or not (found.dtype.names or found.dtype.name in TYPE_BYTES):
        raise InputError(f"{PLACE}: {key}: the type {found.dtype} is not supported. Convert it.")
    return found


def _savable(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype.name in NARROW else array


def _rows(array: Array, like: Array) -> Array:
    """The array with its axes in the order of `like`'s memory, which is what a kernel gets."""
    return _savable(np.atleast_1d(array.T if np.isfortran(like) else array))


def _answer_for(value: Array, answer: Any, name: str) -> Array:
    at = name.removeprefix("arg")
    if answer.size != value.size:
        raise InputError(
            f"{PLACE}: answer[{at}]: has {answer.size} values, and arguments[{at}] has "
            f"{value.size}. Make them match, or give `verify`."
        )
    if value.dtype.kind in "iu" and (lost := answer[answer.astype(value.dtype) != answer]).size:
        raise InputError(
            f"{PLACE}: answer[{at}]: has {lost[0]}, which {value.dtype} cannot hold. If it is "
            f'meant to wrap or be cut, use .astype("{value.dtype}").'
        )
    return _rows(answer.reshape(value.shape), value)


def _argument(
    name: str, value: Array | np.generic, role: str, types: dict[str, Any], arrays: ArrayFiles
) -> dict[str, Any]:
    arg: dict[str, Any] = {"name": name, "type": _type_of(value.dtype, types, name)}
    if isinstance(value, np.generic):
        return arg | {"value": _plain_value(value, name)}
    if role == "inout" and value.dtype in (np.float64, np.complex128):
        arg["tolerance"] = RELATIVE_TOLERANCE
    rows = _rows(value, value)
    return arg | {"role": role, "shape": list(rows.shape), "data": arrays.function(name, rows)}


def _type_of(dtype: np.dtype[Any], types: dict[str, Any], name: str) -> str:
    """Adds a struct to `types`, under a name made from `name`."""
    if not dtype.names:
        return dtype.name
    is_packed = dtype != repack_fields(dtype, align=True)
    if is_packed and dtype != repack_fields(dtype):
        raise InputError(
            f"{PLACE}: {name}: the layout {dtype} is not supported. Make it with align=True or "
            "packed, with a member for any other padding."
        )
    members = [
        {"name": key, "type": _type_of(dtype[key].base, types, f"{name}_{key}")}
        | {"shape": list(dtype[key].shape) or None}
        for key in dtype.names
    ]
    types[f"{name}_type"] = {"members": members, "packed": is_packed}
    return f"{name}_type"


def _plain_value(value: Any, name: str) -> Any:
    if value.ndim:
        return [_plain_value(each, name) for each in value]
    if value.dtype.names:
        return {key: _plain_value(value[key], name) for key in value.dtype.names}
    if (number := value.item()) in (np.inf, -np.inf) and not isinstance(number, complex):
        return INFINITY if number > 0 else f"-{INFINITY}"
    if not np.isfinite(number):
        raise InputError(f"{PLACE}: {name}: {number} is not supported. Pass it in an array.")
    return [number.real, number.imag] if isinstance(number, complex) else number
