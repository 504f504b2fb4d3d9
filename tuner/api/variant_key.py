"""The `key` of `Variants`: which of a call's arguments decide the choice that it uses."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tuner.api.fingerprints import form_of, overlaps_of, types_of
from tuner.core.errors import InputError, suggestion


class VariantKey:
    """Names are those of the parameters of the first of the `functions` that has them all."""

    def __init__(
        self, name: str, key: Sequence[str] | Callable[..., object], functions: Iterable[Any]
    ) -> None:
        self._name = name
        self._key = key
        if not callable(key):
            if not (isinstance(key, list | tuple) and all(isinstance(each, str) for each in key)):
                raise InputError(
                    f'{name}: key should be a list of argument names, like ["x", "n"], or a '
                    f"function of the arguments, not {key!r}."
                )
            self._signature = self._signature_with(key, functions)

    def form(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Hashable, ...]:
        keywords = dict(sorted(keywords.items()))
        if callable(self._key):
            values = [*args, *keywords.values()]
            key = self._plain(self._key(*args, **keywords))
        else:
            (call := self._signature.bind(*args, **keywords)).apply_defaults()
            values = list(call.arguments.values())
            key = tuple((each, _size_or_value(call.arguments[each])) for each in self._key)
        # No call has this form without a key, as `form_of` never gives `...`.
        return ..., key, types_of(values), overlaps_of(values)

    def _signature_with(self, names: Sequence[str], functions: Iterable[Any]) -> inspect.Signature:
        signatures = []
        for function in functions:
            with suppress(TypeError, ValueError):  # A built-in function may have none.
                signatures.append(inspect.signature(function))
        signatures.sort(key=lambda each: len(set(names) - each.parameters.keys()))
        signature = (signatures or [inspect.signature(lambda *args, **keywords: None)])[0]
        for name in (each for each in names if each not in signature.parameters):
            raise InputError(
                f"{self._name}: key: the variants have no argument {name!r}. "
                f"{suggestion(name, signature.parameters)} For arguments that have no name, give "
                "a function as key."
            )
        return signature

    def _plain(self, value: Any) -> Hashable:
        """Stored choices are found by the key's text, which must be the same in every process."""
        if isinstance(value, tuple | list):
            return tuple(map(self._plain, value))
        plain = value.item() if isinstance(value, np.generic) else value
        if isinstance(plain, int | float | str | bytes | None) and plain == plain:
            return plain
        raise InputError(
            f"{self._name}: the key function returned {value!r:.60}. Return a number, a string or "
            "a tuple of those, such as an array's shape."
        )


def _size_or_value(value: Any) -> Hashable:
    if isinstance(value, np.integer | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, Mapping) and len(value) <= 16:
        value = [(str(key), value[key]) for key in sorted(value, key=str)]
    if isinstance(value, tuple | list):
        items = value if len(value) <= 16 else value[:1]
        return len(value), *map(_size_or_value, items)
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return "shape", *value.shape
    return value if isinstance(value, str) else form_of(value)
