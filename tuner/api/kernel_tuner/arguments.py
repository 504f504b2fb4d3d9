"""The task's `args`, and what their outputs are checked against."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.api.kernel_task import ArrayFiles
from tuner.api.kernel_tuner.formulas import PLACE
from tuner.backends.python.arrays import is_tensor, to_numpy
from tuner.core.errors import InputError
from tuner.measure.values import Array
from tuner.task.spec import BY_BASELINE

# That of numpy.allclose, which Kernel Tuner checks with.
RELATIVE_TOLERANCE = 1e-5


def argument_keys(
    arguments: Any, symbols: Any, answer: Any, verify: Any, arrays: ArrayFiles
) -> dict[str, Any]:
    """The task's keys for the arguments and the check. Every array starts with the caller's values.

    With no answer, every array must end as the baseline leaves it. With one, the arrays that it
    leaves out are not checked.
    """
    if not isinstance(arguments, list | tuple):
        raise InputError(f"{PLACE}: arguments: should be a list, not {arguments!r:.60}.")
    if not isinstance(symbols, Mapping):
        raise InputError(f'{PLACE}: cmem_args: should be like {{"d_filter": array}}.')
    if answer is not None and (
        not isinstance(answer, list | tuple) or len(answer) != len(arguments)
    ):
        raise InputError(
            f"{PLACE}: answer: should be a list of {len(arguments)}, one for each argument, with "
            "None for those that are not checked."
        )
    values = {f"arg{i}": _numpy(each, f"arguments[{i}]") for i, each in enumerate(arguments)}
    answers = {
        name: _answer_for(value, answer[at], at)
        for at, (name, value) in enumerate(values.items())
        if answer is not None and answer[at] is not None and isinstance(value, np.ndarray)
    }
    args = []
    for name, value in values.items():
        role = "inout" if name in answers or not answers else "scratch"
        args.append(_argument(name, value, role, arrays))
    for at, (symbol, value) in enumerate(symbols.items()):
        array = np.atleast_1d(_numpy(value, f"cmem_args[{symbol!r}]"))
        args.append(_argument(f"cmem{at}", array, "in", arrays) | {"symbol": symbol})
    if not answers:
        return {"args": args, "reference": BY_BASELINE, "constant": True}
    # An input may be listed as its own answer.
    kept = [name for name, each in answers.items() if np.array_equal(each, _rows(values[name]))]
    constant = kept if len(kept) < len(answers) else None
    return {"args": args, "reference": arrays.function("answer", answers), "constant": constant}


def _numpy(value: Any, key: str) -> Array | np.generic:
    if not (isinstance(value, np.ndarray | np.generic) or is_tensor(value)):
        raise InputError(
            f"{PLACE}: {key}: a {type(value).__name__} is not supported. Give a numpy array, a "
            "tensor or a numpy scalar, such as numpy.int32(1)."
        )
    found: Array = to_numpy(value) if is_tensor(value) else value
    if found.dtype.hasobject or found.dtype.kind in "SUMm":
        raise InputError(f"{PLACE}: {key}: should have numbers, not {found.dtype}.")
    return found


def _rows(array: Any) -> Array:
    """The array with its axes in the order of its memory, which is what a kernel gets."""
    return np.atleast_1d(array.T if np.isfortran(array) else array)


def _answer_for(value: Array, answer: Any, at: int) -> Array:
    array = to_numpy(answer) if is_tensor(answer) else np.asarray(answer)
    if array.size != value.size or array.dtype.hasobject or array.dtype.kind in "SUMm":
        raise InputError(
            f"{PLACE}: answer[{at}]: has {array.size} values of {array.dtype}, and arguments[{at}] "
            f"has {value.size} of {value.dtype}. Make them match, or give `verify`."
        )
    array = array.reshape(value.shape)
    return np.atleast_1d(array.T if np.isfortran(value) else array)


def _argument(
    name: str, value: Array | np.generic, role: str, arrays: ArrayFiles
) -> dict[str, Any]:
    arg: dict[str, Any] = {"name": name, "type": value.dtype.name}
    if isinstance(value, np.generic):
        return arg | {"value": value.item()}
    if role == "inout" and value.dtype == np.float64:
        arg["tolerance"] = RELATIVE_TOLERANCE
    rows = _rows(value)
    return arg | {"role": role, "shape": list(rows.shape), "data": arrays.function(name, rows)}
