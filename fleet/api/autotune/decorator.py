"""The decorator, and the path of a call whose key it has seen before."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MethodType
from typing import Any
from weakref import WeakSet

from fleet.api.autotune.selection import Chosen, OnMiss, Options, Process, Selector
from fleet.api.options import KEYWORDS, SearchOptions, timing_table
from tuner.api.capture.buffers import InputPolicy
from tuner.api.capture.choices import Choices
from tuner.api.capture.kernel import Hook, PythonKernel
from tuner.api.capture.keys import Buckets, Key, arrays_in, hashable, is_recorded
from tuner.api.capture.source import function_in
from tuner.api.knobs import Knobs, plain_mapping
from tuner.backends.python.entry import is_compiler_refusal
from tuner.core.errors import InputError
from tuner.task.captured import Role

_KERNELS: "WeakSet[Autotuned]" = WeakSet()


def autotune(
    configs: Iterable[Any] | None = None,
    key: Sequence[str] = (),
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Hook = None,
    post_hook: Hook = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    knobs: Knobs | None = None,
    rules: Iterable[str] = (),
    buckets: Buckets | None = None,
    on_miss: OnMiss | None = None,
    reference: Callable[..., Any] | None = None,
    tolerance: float | None = None,
    atol: float | None = None,
    constant: bool | list[str] = False,
    roles: Mapping[str, Role] | None = None,
    save: Sequence[str] = (),
    budget: int | None = None,
    time_s: float | None = None,
    timing: Iterable[str] = (),
) -> "Callable[[Any], Autotuned]":
    """Runs a Triton kernel or a plain function with the field's winner for each key.

    It takes the arguments of `triton.autotune`, or `knobs` and `rules` in place of `configs`.
    Fleet times and stores by its own method, so `warmup` to `cache_results` have no effect.
    """
    if callable(configs):
        raise InputError('autotune needs arguments: @tuner.autotune(configs=[...], key=["n"])')

    def selector_for(wrapped: Any, configs: Iterable[Any] | None) -> Selector:
        place = getattr(function_in(wrapped), "__name__", "autotune")
        choices = Choices(place, configs, knobs, rules, prune_configs_by)
        named = plain_mapping(roles, f"{place}: roles", '{"y": "inout"}')
        policy = InputPolicy(reset_to_zero or (), save, named)
        kernel = PythonKernel(wrapped, choices, policy, (pre_hook, post_hook))
        kernel.check_names("key", key)
        if kernel.rest in key:
            raise InputError(f"{place}: key: *{kernel.rest} cannot be in it. Name other arguments.")
        kernel.check_names("restore_value", restore_value or ())
        timings = timing_table([timing] if isinstance(timing, str) else timing, KEYWORDS.timing)
        checks = {"tolerance": tolerance, "atol": atol, "constant": constant or None}
        keys = {k: v for k, v in (checks | {"timing": timings or None}).items() if v is not None}
        search = SearchOptions(budget, time_s, names=KEYWORDS)
        options = Options(on_miss, reference, keys, search)
        return Selector(kernel, Key(key, buckets, place), options)

    return lambda wrapped: Autotuned(functools.partial(selector_for, wrapped), configs)


class Autotuned:
    """A kernel that picks its config by its key. `best_config` is that of its last call."""

    def __init__(self, selector_for: Callable[[Any], Selector], configs: Any) -> None:
        self._selector_for, selector = selector_for, selector_for(configs)
        kernel = selector.kernel
        functools.update_wrapper(self, kernel.function, updated=())
        self.fn, self.arg_names = kernel.wrapped, list(kernel.parameters)
        self.base_fn, self.keys = kernel.function, selector.key.names
        self.cache: dict[Hashable, Chosen] = {}
        self.best_config: Any = None
        self._selector = selector
        self._is_triton = kernel.is_triton
        self._launch = self.fn.run if kernel.is_triton else self.fn
        by_place = [k for k, p in kernel.parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._key_places = [
            (k, by_place.index(k) if k in by_place else sys.maxsize) for k in self.keys
        ]
        self._array_at = 0
        _KERNELS.add(self)

    @property
    def configs(self) -> list[Any]:
        return self._selector.kernel.choices.given

    @configs.setter
    def configs(self, configs: Iterable[Any]) -> None:
        self._selector = self._selector_for(configs)
        self.cache.clear()

    def run(self, *args: Any, **keywords: Any) -> Any:
        values = (*args, *keywords.values())
        parts: list[Hashable] = [
            type(each) is int or getattr(each, "dtype", None) or _dtypes_in(each) for each in values
        ]
        parts.append(self._is_triton or is_recorded(values))
        for name, at in self._key_places:
            value = args[at] if at < len(args) else keywords.get(name)
            parts.append(value if type(value) is int else hashable(value))
        if self._array_at < len(values):
            parts.append(getattr(values[self._array_at], "device", None))
        if self._is_triton and keywords.get("warmup"):
            return self._warm_up(args, keywords)
        if (chosen := self.cache.get(key := (*parts, *keywords))) is None:
            # `torch.compile` would trace the search, and take minutes.
            is_traced = "torch._dynamo" in sys.modules
            untraced = sys.modules["torch"].compiler.disable if is_traced else lambda call: call
            return untraced(self._first_call)(key, args, keywords)
        return self._call(chosen, args, keywords)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._is_triton:
            raise TypeError(f"a Triton kernel needs a grid: {self.fn.__name__}[grid](...)")
        return self.run(*args, **keywords)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None or self._is_triton else MethodType(self, instance)

    def warmup(self, *args: Any, **keywords: Any) -> list[Any]:
        """Compiles a Triton kernel's configs, and launches none."""
        candidates = self._selector.candidates(args, keywords)
        return [self.fn.warmup(*args, **keywords, **each.keywords) for each in candidates]

    def _warm_up(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        first = self._selector.candidates(args, keywords)[0]
        return self._launch(*args, **keywords, **first.keywords)

    def _call(self, chosen: Chosen, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        candidate = chosen.candidate
        if candidate.hook:
            candidate.hook(
                dict(zip(self.arg_names, args, strict=False)) | keywords | candidate.keywords
            )
        result = self._launch(*args, **keywords, **candidate.keywords)
        chosen.counts[chosen.slot] += 1
        self.best_config = candidate.given
        return result

    def _first_call(self, key: Hashable, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        values = [*args, *keywords.values()]
        at = next((at for at, each in enumerate(values) if hasattr(each, "device")), self._array_at)
        if not self.cache and at != self._array_at:
            self._array_at = at
            return self.run(*args, **keywords)
        with _lock:
            *earlier, last = self._selector.select(args, keywords, _process)
        for chosen in [*earlier, last]:
            try:
                result = self._call(chosen, args, keywords)
            except Exception as error:
                # As in Triton, a config that does not fit the device gives way to the next.
                if chosen is last or not (self._is_triton and is_compiler_refusal(error)):
                    raise
            else:
                break
        if chosen.lasts:
            self.cache[key] = chosen
        return result


def _dtypes_in(value: Any) -> Hashable:
    return tuple([each.dtype for each in arrays_in(value)])


def _forget() -> None:
    for kernel in list(_KERNELS):
        kernel.cache.clear()


def _start_over() -> None:
    """A forked child has neither its parent's threads nor its counters."""
    global _lock, _process
    _lock, _process = threading.RLock(), Process(_forget)
    _forget()


_lock, _process = threading.RLock(), Process(_forget)
os.register_at_fork(after_in_child=_start_over)
