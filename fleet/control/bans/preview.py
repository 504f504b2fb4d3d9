"""Checks a ban against the field, and works out what it would close."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from logging import INFO, WARNING
from random import Random

from fleet.control.bans.file import ParsedBan
from fleet.control.bans.scope import allowed, covers, expression_of, scope_text
from fleet.control.reader import FieldReader, WinnerView
from fleet.core.text import counted
from fleet.field.records import BanText
from tuner.backends.devices import parse_selector
from tuner.core.backends import RECORDED
from tuner.core.config import Config, Shape, label_of
from tuner.core.errors import InputError, suggestion
from tuner.space.expression import Expression, Undefined
from tuner.space.space import QUICK, Space, TooSparse
from tuner.task.check import shape_value_error
from tuner.task.task import Task

COUNTING_S = 1.0
DRAWING_S = 0.5
MAX_DRAWS = 5000
MIN_SAMPLE = 100
TYPE_CHECKS = 200


@dataclass(frozen=True)
class Coverage:
    """A ban closes `closed` of `total` configs: of the whole space if `exact`, else of a sample."""

    closed: int
    total: int
    exact: bool
    leaves_none: bool


@dataclass(frozen=True)
class Preview:
    """What a ban would close at each shape, and the winners that it would withdraw."""

    counts: list[tuple[Shape, Coverage]]
    winners: list[WinnerView]
    warnings: list[str]
    recorded: bool


def preview_of(ban: ParsedBan, reader: FieldReader) -> Preview:
    """Works out a ban's effect. Raises `InputError` if the ban is clearly a mistake."""
    text, submissions = ban.text, reader.submissions()
    if text.task not in submissions:
        remedy = suggestion(text.task, submissions) if submissions else "Submit it first."
        raise InputError(f"{ban.place('task')}: the field has no task {text.task!r}. {remedy}")
    task = reader.task(submissions[text.task])
    where, variables = expression_of(text, task, ban.place("where")), task.variables
    if not where.names:
        raise InputError(f"{ban.place('where')}: {text.where!r} names no knob. Write a condition.")
    for name, size in (text.shape or {}).items():
        if name not in variables:
            remedy = suggestion(name, variables)
            raise InputError(f"{ban.place('shape')}: unknown variable {name!r}. {remedy}")
        if why := shape_value_error(task.spec, name, size):
            raise InputError(f"{ban.place('shape')}: {why}")
        if name in task.spec.variables and task.spec.defaults.get(name, size) == size:
            raise InputError(
                f"{ban.place('shape')}: shapes do not spell out {name}={size}. Put it in the rule: "
                f"{name} == {size} and ..."
            )
    warnings = _check_device(ban, reader)
    shapes = [s for s in task.spec.shapes if covers(text, text.task, text.device or "", s)]
    if not shapes:
        warnings.append(f"{text.task} is not tuned at {label_of(text.shape or {})} now.")
    backends = {
        s.subject.backend for s in reader.searches(text.task) if s.subject.device == text.device
    }
    # Backends often have the same space, and a config that they share is one config.
    spaces = [[task.space(b, shape) for b in backends or task.spec.kernel] for shape in shapes]
    counts = [
        (shape, max((_coverage(space, where) for space in each), key=lambda c: c.closed))
        for shape, each in zip(shapes, spaces, strict=True)
    ]
    if counts and all(count.exact and not count.closed for _, count in counts):
        warnings.append("That closes nothing. Check its values, and that only text is in quotes.")
    conditional = {name for each in spaces for space in each for name in space.when} & where.names
    if conditional and len(where.names) > 1:
        warnings.append(f"No part of it matches a config in which {min(conditional)} is inactive.")
    current = reader.winners(text.task)
    winners = [view for view in current if _closes(text, view, view.record.winner.config, task)]
    if any(_closes(text, view, view.record.winner.baseline, task) for view in current):
        warnings.append("It closes the baseline, so speed-ups will be against another config.")
    return Preview(counts, winners, warnings, RECORDED in task.spec.kernel)


def sentences(text: BanText, preview: Preview, brief: bool = False) -> Iterator[tuple[int, str]]:
    """The preview as messages, each with its log level."""
    what = "combinations (recorded or not)" if preview.recorded else "configs"
    for shape, count in preview.counts:
        share = f"{count.closed:,} of {count.total:,} {what}"
        if not count.exact:
            sample = f"by a sample of {count.total:,}"
            share = f"about {count.closed / max(1, count.total):.0%}, {sample}, of the {what}"
        yield INFO, f"{text.where!r} closes {share} of {scope_text(replace(text, shape=shape))}."
        if count.leaves_none:
            yield WARNING, "That leaves nothing to tune there."
    if not preview.winners:
        yield INFO, "No winner is among them."
    if brief and preview.winners:
        devices = ", ".join(dict.fromkeys(view.record.subject.device for view in preview.winners))
        yield WARNING, f"It withdraws {counted(len(preview.winners), 'winner')}, on {devices}."
    for view in [] if brief else preview.winners:
        subject, config = view.record.subject, label_of(view.record.winner.config)
        where = f"at {label_of(subject.shape)} on {subject.device}"
        yield WARNING, f"It withdraws the winner {where}: {config}."
    yield from ((WARNING, warning) for warning in preview.warnings)


def _check_device(ban: ParsedBan, reader: FieldReader) -> list[str]:
    device, boxes = ban.text.device, reader.boxes()
    known = {box.device for box in boxes} | {each.subject.device for each in reader.searches()}
    if device is None or device in known:
        return []
    seen = f" The field has seen: {', '.join(sorted(known))}." if known else ""
    if parse_selector(device):
        raise InputError(f"{ban.place('device')}: {device!r} is not a detected model.{seen}")
    if same := {name.lower(): name for name in known}.get(device.lower().strip()):
        raise InputError(f"{ban.place('device')}: did you mean {same!r}?")
    return [f"No device {device!r} has been in this field, so the ban has no effect yet.{seen}"]


def _coverage(space: Space, where: Expression) -> Coverage:
    """Counts the configs that the rule closes, in about 2 s at most for any space."""
    rng, rest = Random(0), allowed(space, [where.text])
    for _ in range(TYPE_CHECKS):
        with suppress(KeyError, Undefined):
            if not isinstance(value := where(space.shape | space.draw(rng)), bool):
                raise InputError(
                    f"{where.place}: {where.text!r} gives {value!r}, not true or false. Compare it."
                )

    def tally(configs: Iterable[Config], seconds: float) -> tuple[list[bool], bool]:
        closed, until = [], time.monotonic() + seconds
        for config in configs:
            closed.append(rest.broken_rule(config) is not None)
            if time.monotonic() > until:
                return closed, False
        return closed, True

    with suppress(TooSparse):
        closed, whole = tally(space.walk(patience=QUICK), COUNTING_S)
        if whole:
            return Coverage(sum(closed), len(closed), True, all(closed))
    draws = (space.draw(rng) for _ in range(MAX_DRAWS))
    closed, _ = tally(filter(space.__contains__, draws), DRAWING_S)
    if len(closed) < MIN_SAMPLE:
        closed, _ = tally(iter(lambda: space.find(rng, bool, draws=0), None), DRAWING_S)
    with suppress(TooSparse):
        if all(closed) and next(rest.walk(patience=QUICK), None) is None:
            return Coverage(len(closed), len(closed), False, leaves_none=True)
    return Coverage(sum(closed), len(closed), False, leaves_none=False)


def _closes(text: BanText, view: WinnerView, config: Config, task: Task) -> bool:
    subject = view.record.subject
    space = task.space(subject.backend, subject.shape)
    in_scope = covers(text, subject.task, subject.device, subject.shape)
    return in_scope and config not in allowed(space, [text.where])
