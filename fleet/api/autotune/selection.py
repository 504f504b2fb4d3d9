"""Picks the config for a key that is new to this process: stored, tuned now, or the default."""

import logging
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, get_args

from fleet.api.autotune.winners import KnownWinner, LocalWinners, address
from fleet.api.options import SearchOptions
from tuner.api.capture.choices import Candidate
from tuner.api.capture.devices import device_of_call, is_capturing_a_graph
from tuner.api.capture.kernel import REFERENCE, SOURCE, Files, PythonKernel, task_of
from tuner.api.capture.keys import Key, is_recorded
from tuner.api.capture.recorder import Counts, Recorder
from tuner.backends.python.packages import is_interpreting
from tuner.core.backends import PYTHON
from tuner.core.config import Shape, at_text, digest_of, key_of, label_of
from tuner.core.errors import InputError, TuningError, suggestion
from tuner.core.home import home_folder
from tuner.core.modules import ON_MISS
from tuner.interop.look_up import dispatch_in
from tuner.task.check import check_task
from tuner.task.task import Task

OnMiss = Literal["tune", "record", "default"]
# `fleet capture` sets it to the folder in which to record.
CAPTURE = "FLEET_CAPTURE"
DISPATCH = "FLEET_DISPATCH"
RECORDED = "recorded"
# The interpreter is slow, and its times mean nothing.
INTERPRETER_TIMING = {"mode": "isolated", "cache": "warm", "contended": "admit"}
_LAUNCH_KEYWORDS = "grid", "warmup"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """The decorator's own arguments. `keys` are keys of the task."""

    on_miss: OnMiss | None
    dispatch: str | os.PathLike[str] | None
    reference: Callable[..., Any] | None
    keys: Mapping[str, Any]
    search: SearchOptions


@dataclass(frozen=True, slots=True)
class Chosen:
    """A config, and where its calls are counted. Unless it `lasts`, the next call picks again."""

    candidate: Candidate
    counts: Counts = field(default_factory=lambda: [0])
    slot: int = 0
    lasts: bool = True


class Process:
    """What the autotuned kernels of one process share. Nothing is opened until it is needed."""

    def __init__(self, on_new_winners: Callable[[], None]) -> None:
        self._on_new_winners = on_new_winners

    @cached_property
    def winners(self) -> LocalWinners:
        return LocalWinners(self._on_new_winners)

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(Path(os.environ.get(CAPTURE) or home_folder(RECORDED)))


@dataclass(frozen=True)
class _Kind:
    """A kernel's task for some dtypes. `task` has its space, and no calls."""

    keys: dict[str, Any]
    code: Files
    terms: str
    task: Task


@dataclass(frozen=True)
class _Call:
    arguments: dict[str, Any]
    grid: Any
    shape: Shape
    candidates: list[Candidate]


class Selector:
    """A fault of the decorator's arguments raises. Any other only warns, and the default runs."""

    def __init__(self, kernel: PythonKernel, key: Key, options: Options) -> None:
        self.kernel, self.key, self._options = kernel, key, options
        self._name = kernel.function.__name__
        self._kinds: dict[str, _Kind] = {}
        self._warned: set[str] = set()
        self._failed: set[str] = set()
        self._on_miss()
        options.search.for_task()
        table = {"kernel": {PYTHON: {"source": SOURCE}}}
        self._bare = {"name": self._name, **kernel.choices.keys, **options.keys, **table}
        self._space_task = task_of(self._bare, {}, {})

    def candidates(self, args: Sequence[Any], keywords: dict[str, Any]) -> list[Candidate]:
        """The configs that the call may use, the default first. Of knobs, only the first few."""
        return self._call_of(args, keywords).candidates

    def select(
        self, args: Sequence[Any], keywords: dict[str, Any], process: Process
    ) -> list[Chosen]:
        """The config for a call, and then those to try if it does not fit the device."""
        call = self._call_of(args, keywords)
        chosen = list(map(Chosen, call.candidates))
        if len(chosen) == 1:
            return chosen
        on_miss = self._on_miss()
        # Nothing may wait for the GPU while a graph is captured.
        lasts = not is_capturing_a_graph()
        try:
            kind, slot, counts = self._kind_of(call), 0, chosen[0].counts
            winner = self._winner(kind, call, process, tunes=lasts and on_miss == "tune")
            if lasts and on_miss == "record":
                files = partial(self._call_files, kind, call)
                slot = process.recorder.slot(kind.keys, kind.code, call.shape, files)
                counts = process.recorder.counts
        except Exception as error:  # Any tensor or object may be given, and the program must run.
            is_own = isinstance(error, InputError | TuningError)
            self._warn(call, str(error) if is_own else f"{type(error).__name__}: {error}")
            return chosen
        ordered = [winner, *call.candidates] if winner else call.candidates
        return [Chosen(each, counts, slot, lasts) for each in ordered]

    def _on_miss(self) -> str:
        """The environment decides, so that one can change it without an edit."""
        given = os.environ.get(ON_MISS, "").strip().lower()
        for place, word in (f"{self._name}: on_miss", self._options.on_miss), (ON_MISS, given):
            if word and word not in get_args(OnMiss):
                raise InputError(
                    f"{place}: {word!r} is unknown. {suggestion(word, get_args(OnMiss))}"
                )
        return given or self._options.on_miss or "tune"

    def _call_of(self, args: Sequence[Any], keywords: dict[str, Any]) -> _Call:
        kernel, choices = self.kernel, self.kernel.choices
        by_place, launch = kernel.by_name(args), _LAUNCH_KEYWORDS if kernel.is_triton else ()
        arguments = by_place | {k: v for k, v in keywords.items() if k not in launch}
        shape = self.key.split(kernel.defaults | arguments)[0]
        if given := [name for name in choices.names if name in arguments]:
            if lacking := [k for k in choices.names if k in kernel.parameters and k not in given]:
                raise InputError(
                    f"{self._name}: the call gives the knob {given[0]}, and not {lacking[0]}. Give "
                    "all of them, or none."
                )
            candidates = [Candidate({}, {}, None, {name: arguments[name] for name in given})]
        elif choices.knobs:
            candidates = choices.first_of(self._space_task.space(PYTHON, shape))
        else:
            candidates = choices.allowed(shape, by_place, keywords)
        if not candidates:
            raise InputError(f"{self._name}: no config is allowed{at_text(shape)}.")
        for name in self.key.bucketed & set(re.findall(r"\w+", " ".join(choices.rules))):
            raise InputError(
                f"{self._name}: a rule names {name}, so one config cannot serve a bucket of it. "
                "Remove the rule or the buckets."
            )
        return _Call(arguments, keywords.get("grid"), shape, candidates)

    def _kind_of(self, call: _Call) -> _Kind:
        kernel, reference = self.kernel, self._options.reference
        _, dtypes, signature = self.key.split(kernel.defaults | call.arguments)
        table = kernel.table(call.arguments)
        if not kernel.is_triton and is_recorded(call.arguments.values()):
            signature.append("autograd")
        if (known := key_of([signature, table])) not in self._kinds:
            code = {SOURCE: kernel.source}
            name = kernel.task_name(dtypes, [signature, table["arrays"], table["device"]])
            keys = self._bare | {"name": name, "kernel": {PYTHON: table}}
            if reference:
                code[REFERENCE] = kernel.reference_source(reference)
                keys["reference"] = f"{REFERENCE}:reference"
            inputs = kernel.policy.kept, dict(kernel.policy.roles)
            terms = digest_of(keys, code.get(REFERENCE, b"").decode(), *inputs)
            self._kinds[known] = _Kind(keys, code, terms, task_of(keys, code, call.shape))
        return self._kinds[known]

    def _winner(self, kind: _Kind, call: _Call, process: Process, tunes: bool) -> Candidate | None:
        """A winner of other configs, checks or versions is used only if no tuning replaces it."""
        selector, device = device_of_call(call.arguments, self.kernel.is_triton)
        if given := self._from_file(kind, call, device):
            return given
        key = address(kind.task.name, kind.task.code_digest, call.shape, device)
        known = process.winners.find(key)
        known = [*known, *process.winners.dispatched(kind.task, call.shape, device)]
        current = [each for each in known if each.terms == kind.terms and _is_current(each)]
        if key in self._failed:
            known = current
        elif tunes and not self._first_legal(current, call):
            try:
                if not process.winners.is_reachable():
                    raise TuningError(f"the field is away: {process.winners.failure}")
                self._failed.add(key)
                known = []  # The new terms may have shown an old winner to be wrong.
                current = [self._tune(kind, call, selector)]
                process.winners.add(key, current[0])
            except (InputError, TuningError) as error:
                self._warn(call, str(error))
        return self._first_legal([*current, *known], call)

    def _from_file(self, kind: _Kind, call: _Call, device: str) -> Candidate | None:
        """The choice of the dispatch that the program was given. The field is not opened."""
        file = os.environ.get(DISPATCH) or self._options.dispatch
        if not (file and (found := dispatch_in(file, kind.task.name, device, PYTHON))):
            return None
        if found.code != kind.task.code_digest:
            self._warn_once(f"{file} is not used for {self._name}, whose code has changed since.")
            return None
        if found.chooser.is_far(sizes := found.chooser.rule.sizes_of(call.shape)):
            self._warn_once(f"{self._name} has a key far outside those that {file} was tuned on.")
        configs = found.chooser.configs(sizes)
        return self._first_legal([KnownWinner(each, "", "") for each in configs], call)

    def _first_legal(self, winners: Sequence[KnownWinner], call: _Call) -> Candidate | None:
        choices = self.kernel.choices
        if choices.knobs:
            space = self._space_task.space(PYTHON, call.shape)
            return next((choices.candidate(w.config) for w in winners if w.config in space), None)
        listed = {key_of(each.config): each for each in call.candidates}
        return next(filter(None, (listed.get(key_of(each.config)) for each in winners)), None)

    def _call_files(self, kind: _Kind, call: _Call) -> Files:
        knobs = kind.task.knobs(PYTHON) if self.kernel.choices.knobs else {}
        about = call.shape, call.arguments, call.grid, call.candidates
        return self.kernel.call_files(*about, knobs, kind.terms)

    def _tune(self, kind: _Kind, call: _Call, selector: str) -> KnownWinner:
        from fleet.api.autotune.tuning import tune_call

        keys = kind.keys
        if self.kernel.is_triton and is_interpreting():
            keys = keys | {"timing": INTERPRETER_TIMING}
        task = task_of(keys, kind.code | self._call_files(kind, call), call.shape)
        check_task(task)
        config, toolchain = tune_call(task, self._options.search, selector)
        return KnownWinner(config, kind.terms, toolchain)

    def _warn(self, call: _Call, why: str) -> None:
        if why not in self._warned:
            self._warned.add(why)
            where = " at ".join(filter(None, [self._name, label_of(call.shape)]))
            log.warning("Fleet runs %s untuned: %s", where, why)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("Fleet: %s", text)


def _is_current(winner: KnownWinner) -> bool:
    """Whether this process has the versions of the compilers that the winner was measured with."""
    named = re.findall(r"\b(numba|torch|triton) ([^,]+)", winner.toolchain)
    found = ((getattr(sys.modules.get(name), "__version__", own), own) for name, own in named)
    return all(here == own for here, own in found)
