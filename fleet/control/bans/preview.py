"""Checks a ban against the field, and works out what it would close."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from logging import INFO, WARNING
from random import Random
from statistics import fmean

from fleet.control.bans.coverage import BanCounter, Coverage
from fleet.control.bans.file import ParsedBan
from fleet.control.bans.scope import covers, expression_of, scope_text
from fleet.control.reader import FieldReader, WinnerView
from fleet.core.text import counted
from fleet.field.records import BanText
from tuner.backends.devices import parse_selector
from tuner.core.activity import counting
from tuner.core.backends import RECORDED
from tuner.core.config import Shape, at_text, label_of
from tuner.core.errors import InputError, suggestion
from tuner.space.expression import Exclusion, Expression, Scope, Undefined
from tuner.space.space import Space
from tuner.task.check import shape_value_error
from tuner.task.task import Task

TYPE_CHECKS = 200
MAX_SHAPES_LISTED = 10


@dataclass(frozen=True)
class Preview:
    """What a ban would close at each shape, and the winners that it would withdraw.

    It covers `shapes`. `counts` has fewer if the time for counting ran out.
    """

    counts: list[tuple[Shape, Coverage]]
    winners: list[WinnerView]
    warnings: list[str]
    recorded: bool
    shapes: int

    @property
    def unit(self) -> str:
        return "combinations (recorded or not)" if self.recorded else "configs"

    @property
    def closed_text(self) -> str:
        """What it closes over all shapes, such as "24 of 36 configs". Needs at least one count."""
        counts = [count for _, count in self.counts]
        if len(counts) < self.shapes or not all(count.exact for count in counts):
            mean = fmean(count.closed / max(1, count.total) for count in counts)
            return f"about {mean:.0%}, by a sample, of the {self.unit}"
        return f"{sum(c.closed for c in counts):,} of {sum(c.total for c in counts):,} {self.unit}"

    @property
    def emptied_text(self) -> str:
        """A warning about the shapes at which it closes every config. Empty if there is none."""
        emptied = sum(count.leaves_none for _, count in self.counts)
        return f"That leaves nothing to tune at {counted(emptied, 'shape')}." if emptied else ""


class Previewer:
    """Previews any number of bans. It reads the field and lists each space only once."""

    def __init__(self, reader: FieldReader) -> None:
        self._reader = reader
        self._tasks: dict[str, _TaskPreviewer] = {}

    def preview(self, ban: ParsedBan, seconds: float = math.inf) -> Preview:
        """Works out a ban's effect. Raises `InputError` if the ban is clearly a mistake.

        With `seconds`, it counts at the shapes in random order, and stops after that long.
        """
        if (name := ban.text.task) not in self._tasks:
            if name not in (submissions := self._reader.submissions()):
                remedy = suggestion(name, submissions) if submissions else "Submit it first."
                raise InputError(f"{ban.place('task')}: the field has no task {name!r}. {remedy}")
            self._tasks[name] = _TaskPreviewer(self._reader.task(submissions[name]), self._reader)
        return self._tasks[name].preview(ban, seconds)


class _TaskPreviewer:
    def __init__(self, task: Task, reader: FieldReader) -> None:
        self._task, self._reader = task, reader
        shapes = task.spec.shapes
        self._counters = {backend: BanCounter(len(shapes)) for backend in task.spec.kernel}
        self._space = cache(lambda backend, at: task.space(backend, shapes[at]))
        self._draws = cache(lambda backend, at: _draws(self._space(backend, at)))
        self._backends = cache(self._backends_on)

    def preview(self, ban: ParsedBan, seconds: float) -> Preview:
        text, task = ban.text, self._task
        where = expression_of(text, task, ban.place("where"))
        _check_names(ban, where, task)
        warnings = [] if text.device is None else _check_device(ban, text.device, self._devices)
        shapes = {
            at: shape
            for at, shape in enumerate(task.spec.shapes)
            if covers(text, text.task, text.device or "", shape)
        }
        if not shapes:
            warnings.append(f"{text.task} is not tuned{at_text(text.shape or {})} now.")
        backends, conditional = self._backends(text.device), set[str]()
        for backend in backends if shapes else ():
            _check_types(where, self._draws(backend, min(shapes)))
            conditional |= self._space(backend, min(shapes)).when.keys() & where.names
        counts, order, until = [], list(shapes.items()), time.monotonic() + seconds
        if seconds < math.inf:
            Random(0).shuffle(order)
        for at, shape in counting("Counting at each shape", order):
            # Backends often have the same space, and a config that they share is one config.
            each = (self._counters[b].coverage(self._space(b, at), where) for b in backends)
            counts.append((shape, max(each, key=lambda count: count.closed)))
            if time.monotonic() > until:
                break
        if 0 < len(counts) == len(shapes) and all(
            count.exact and not count.closed for _, count in counts
        ):
            warnings.append(
                "That closes nothing. Check its values, and that only text is in quotes."
            )
        if conditional and len(where.names) > 1:
            name = min(conditional)
            warnings.append(f"No part of it matches a config in which {name} is inactive.")
        allows = Exclusion(where).holds
        current = [
            (view, sizes)
            for view, sizes in self._winners
            if covers(text, text.task, view.subject.device, view.subject.shape)
        ]
        winners = [view for view, sizes in current if not allows(sizes | view.winner.config)]
        if not all(allows(sizes | view.winner.baseline) for view, sizes in current):
            warnings.append("It closes the baseline, so speed-ups will be against another config.")
        return Preview(counts, winners, warnings, RECORDED in task.spec.kernel, len(shapes))

    @cached_property
    def _winners(self) -> list[tuple[WinnerView, Shape]]:
        views, task_for = self._reader.winners(self._task.name), self._reader.task_for
        with self._reader.at_one_moment():
            return [(view, task_for(view.subject).sizes(view.subject.shape)) for view in views]

    @cached_property
    def _devices(self) -> set[str]:
        searched = {each.subject.device for each in self._reader.searches()}
        return searched | {box.device for box in self._reader.boxes()}

    def _backends_on(self, device: str | None) -> list[str]:
        searches = self._reader.searches(self._task.name) if device else []
        used = {each.subject.backend for each in searches if each.subject.device == device}
        return [each for each in self._counters if each in used] or list(self._counters)


def sentences(text: BanText, preview: Preview) -> Iterator[tuple[int, str]]:
    """The preview as messages, each with its log level."""
    if len(preview.counts) > MAX_SHAPES_LISTED:
        scope = f"{scope_text(text)}, over {len(preview.counts):,} shapes"
        yield INFO, f"{text.where!r} closes {preview.closed_text} of {scope}."
        if preview.emptied_text:
            yield WARNING, preview.emptied_text
    else:
        yield from _at_each_shape(text, preview)
    if not preview.winners:
        yield INFO, "No winner is among them."
    for view in preview.winners:
        subject, config = view.record.subject, label_of(view.record.winner.config)
        where = f"{at_text(subject.shape)} on {subject.device}"
        yield WARNING, f"It withdraws the winner{where}: {config}."
    yield from ((WARNING, warning) for warning in preview.warnings)


def _at_each_shape(text: BanText, preview: Preview) -> Iterator[tuple[int, str]]:
    for shape, count in preview.counts:
        share = f"{count.closed:,} of {count.total:,} {preview.unit}"
        if not count.exact:
            closed = count.closed / max(1, count.total)
            share = f"about {closed:.0%}, by a sample of {count.total:,}, of the {preview.unit}"
        yield INFO, f"{text.where!r} closes {share} of {scope_text(replace(text, shape=shape))}."
        if count.leaves_none:
            yield WARNING, "That leaves nothing to tune there."


def _check_names(ban: ParsedBan, where: Expression, task: Task) -> None:
    text = ban.text
    if not where.names:
        raise InputError(f"{ban.place('where')}: {text.where!r} names no knob. Write a condition.")
    for name, size in (text.shape or {}).items():
        if name not in task.variables:
            remedy = suggestion(name, task.variables)
            raise InputError(f"{ban.place('shape')}: unknown variable {name!r}. {remedy}")
        if why := shape_value_error(task.spec, name, size):
            raise InputError(f"{ban.place('shape')}: {why}")
        if name in task.spec.variables and task.spec.defaults.get(name, size) == size:
            raise InputError(
                f"{ban.place('shape')}: shapes do not spell out {name}={size}. Put it in the rule: "
                f"{name} == {size} and ..."
            )


def _check_device(ban: ParsedBan, device: str, known: set[str]) -> list[str]:
    if device in known:
        return []
    seen = f" The field has seen: {', '.join(sorted(known))}." if known else ""
    if parse_selector(device):
        raise InputError(f"{ban.place('device')}: {device!r} is not a detected model.{seen}")
    if same := {name.lower(): name for name in known}.get(device.lower().strip()):
        raise InputError(f"{ban.place('device')}: did you mean {same!r}?")
    return [f"No device {device!r} has been in this field, so the ban has no effect yet.{seen}"]


def _draws(space: Space) -> list[Scope]:
    rng = Random(0)
    return [space.shape | space.draw(rng) for _ in range(TYPE_CHECKS)]


def _check_types(where: Expression, scopes: Iterable[Scope]) -> None:
    for scope in scopes:
        try:
            value = where(scope)
        except (KeyError, Undefined):
            continue
        if not isinstance(value, bool):
            raise InputError(
                f"{where.place}: {where.text!r} gives {value!r}, not true or false. Compare it."
            )
