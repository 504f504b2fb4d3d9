"""Named Python variants of one operation. A call runs the fastest one that is correct."""

import json
import platform
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from filelock import FileLock

from tuner.api.fingerprints import code_of, form_of, overlaps_of
from tuner.api.selection import Arguments, VariantSelector
from tuner.backends.cpu import cpu_device
from tuner.core.config import digest_of
from tuner.core.errors import InputError
from tuner.core.home import home_folder, write_private
from tuner.core.trial import Oracle

FORMAT = 1

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Choice:
    """The variant that a call ran, and whether that call `timed` anything.

    The other members date from when the variant was chosen. If `verdict` is "tied", none was proven
    faster than the first correct one. `oracle` is "baseline" if there is no reference.
    """

    variant: str
    timed: bool
    verdict: str
    oracle: str
    times_ms: dict[str, float]
    rejected: dict[str, str]


class Variants(Generic[P, R]):
    """A function that runs its fastest correct variant. `last` describes the last call.

    The first call for a device and a form of the arguments checks and times all variants, on
    copies.
    Work on a GPU needs its model as `device`, and a `wait` that returns once it is idle.
    """

    def __init__(
        self,
        name: str,
        variants: Mapping[str, Callable[P, R]],
        *,
        reference: Callable[P, Any] | None = None,
        tolerance: float | None = None,
        device: str | None = None,
        wait: Callable[[], object] | None = None,
    ) -> None:
        named = isinstance(variants, Mapping) and all(isinstance(key, str) for key in variants)
        if not (named and variants and all(map(callable, variants.values()))):
            raise InputError(f'{name}: variants should be like {{"plain": f, "blocked": g}}.')
        if tolerance is not None and not tolerance >= 0:
            raise InputError(f"{name}: tolerance should be 0 or more, not {tolerance!r}.")
        self.last: Choice | None = None
        self._variants = dict(variants)
        self._selector = VariantSelector(
            name, self._variants, reference, tolerance, wait or (lambda: None)
        )
        self._device = device
        self._knows_its_gpu = device is not None and wait is not None
        self._chosen: dict[Hashable, Choice] = {}

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        named = ((k, form_of(keywords[k])) for k in sorted(keywords))
        form = (*map(form_of, args), *named, *overlaps_of((*args, *keywords.values())))
        if (choice := self._chosen.get(form)) is None:
            choice = self._choose(form, (args, keywords))
            self._chosen[form] = replace(choice, timed=False)
        self.last = choice
        return self._variants[choice.variant](*args, **keywords)

    def forget(self) -> None:
        """Drops its choices, also those on disk, so that the next calls time again."""
        self._chosen.clear()
        for file in self._folder().glob("*.json"):
            file.unlink(missing_ok=True)

    def _choose(self, form: Hashable, arguments: Arguments) -> Choice:
        self._require_a_known_device(arguments)
        selector, cpu = self._selector, cpu_device()
        code = [(name, code_of(each)) for name, each in self._variants.items()]
        code += [("", code_of(selector.reference))]
        place = self._device, cpu.name, cpu.size, platform.python_version()
        key = digest_of(FORMAT, code, selector.tolerance, place, repr(form))
        file = self._folder() / f"{key}.json"
        if choice := self._read(file):
            return choice
        # If processes start together, one times the variants and the others read its result.
        with FileLock(file.with_suffix(".lock")):
            if choice := self._read(file):
                return choice
            oracle = Oracle.REFERENCE if selector.reference else Oracle.BASELINE
            choice = Choice(timed=True, oracle=oracle.value, **asdict(selector.run(arguments)))
            about = {"format": FORMAT, "name": selector.name, "arguments": repr(form)}
            write_private(file, json.dumps(about | {"choice": asdict(choice)}, indent=1))
        return choice

    def _read(self, file: Path) -> Choice | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            choice = Choice(**json.loads(file.read_bytes())["choice"] | {"timed": False})
            return choice if choice.variant in self._variants else None
        return None

    def _folder(self) -> Path:
        return home_folder("variants", digest_of(self._selector.name))

    def _require_a_known_device(self, arguments: Arguments) -> None:
        for value in () if self._knows_its_gpu else (*arguments[0], *arguments[1].values()):
            place = str(getattr(value, "device", "cpu"))
            if hasattr(value, "shape") and "cpu" not in place.lower():
                raise InputError(
                    f"{self._selector.name}: an argument is on {place}, where a call returns "
                    "before its work is done. Give the GPU's model as `device`, and a function "
                    "that waits for it as `wait`."
                )
