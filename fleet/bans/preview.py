"""Checks a ban against the field, and works out what it would close."""

import math
import re
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from random import Random

from fleet.bans.file import Written
from fleet.bans.scope import allowed, covers, expression_of
from fleet.field.records import BanText
from fleet.survey import Survey, WinnerView
from tuner.backends import PLANNED
from tuner.config import label_of
from tuner.errors import InputError, suggestion
from tuner.space.expression import Expression
from tuner.space.space import Space

MAX_COUNTED = 100_000
DRAWS = 20_000
PROBES = 200

_SELECTOR = re.compile(rf"({'|'.join(['cpu', *PLANNED])})(:\d+)?", re.I)


@dataclass(frozen=True)
class Count:
    """Over the ban's shapes. In a space too large to count, it is estimated from draws."""

    closed: int
    total: int
    exact: bool


@dataclass(frozen=True)
class Preview:
    count: Count
    winners: list[WinnerView]
    warnings: list[str]


def preview_of(ban: Written, survey: Survey) -> Preview:
    """Raises `InputError` if the ban cannot be what was meant."""
    text, submissions = ban.text, survey.submissions()
    if text.task not in submissions:
        remedy = suggestion(text.task, submissions) if submissions else "Submit it first."
        raise InputError(f"{ban.place('task')}: the field has no task {text.task!r}. {remedy}")
    task = survey.task(submissions[text.task])
    where, variables = expression_of(text, task, ban.place("where")), task.spec.shapes[0]
    if not where.names:
        raise InputError(f"{ban.place('where')}: {text.where!r} names no knob. Write a condition.")
    for name in text.shape or {}:
        if name not in variables:
            remedy = suggestion(name, variables)
            raise InputError(f"{ban.place('shape')}: unknown variable {name!r}. {remedy}")
    warnings = _check_device(ban, survey)
    shapes = [s for s in task.spec.shapes if covers(text, text.task, text.device or "", s)]
    if not shapes:
        warnings.append(f"{text.task} is not tuned at {label_of(text.shape or {})} now.")
    backends = {
        s.subject.backend for s in survey.searches(text.task) if s.subject.device == text.device
    }
    # Backends often have the same space, and a config that they share is one config.
    counts = [
        max(
            (_count(task.space(backend, shape), where) for backend in backends or task.spec.kernel),
            key=lambda count: count.closed,
        )
        for shape in shapes
    ]
    count = Count(
        sum(c.closed for c in counts), sum(c.total for c in counts), all(c.exact for c in counts)
    )
    winners = [view for view in survey.winners(text.task) if _closes(text, view, survey)]
    return Preview(count, winners, warnings)


def _check_device(ban: Written, survey: Survey) -> list[str]:
    device, boxes = ban.text.device, survey.boxes()
    known = {box.device for box in boxes} | {each.subject.device for each in survey.searches()}
    if device is None or device in known:
        return []
    seen = f"The field has seen: {', '.join(sorted(known))}." if known else ""
    by_lower = {name.lower(): name for name in known}
    if _SELECTOR.fullmatch(device):
        raise InputError(
            f"{ban.place('device')}: {device!r} is not a detected model. {seen}".strip()
        )
    if same := get_close_matches(device.lower().strip(), by_lower, n=1, cutoff=1):
        raise InputError(f"{ban.place('device')}: did you mean {by_lower[same[0]]!r}?")
    return [
        f"No device {device!r} has been in this field, so the ban binds none yet. {seen}".strip()
    ]


def _count(space: Space, where: Expression) -> Count:
    rng, rest = Random(0), allowed(space, [where.text])
    for _ in range(PROBES if where.names <= {*space.knobs, *space.shape} else 0):
        where.holds(space.shape | space.draw(rng))  # Raises if it mixes types.
    combinations = math.prod(map(len, space.knobs.values()))
    if combinations <= MAX_COUNTED or space.count_up_to(DRAWS) < DRAWS:
        closed = [rest.broken_rule(config) is not None for config in space.walk()]
        return Count(sum(closed), len(closed), exact=True)
    total, closed_weight = 0.0, 0.0
    for config in islice(iter(lambda: space.draw(rng), None), DRAWS):
        if config in space:
            # A config with inactive knobs is drawn once for each of their values.
            weight = math.prod(len(space.knobs[name]) for name in config) / DRAWS
            total += weight
            closed_weight += weight * (rest.broken_rule(config) is not None)
    return Count(round(closed_weight), max(round(total), DRAWS), exact=False)


def _closes(text: BanText, view: WinnerView, survey: Survey) -> bool:
    subject = view.record.subject
    space = survey.task(survey.submissions()[subject.task]).space(subject.backend, subject.shape)
    in_scope = covers(text, subject.task, subject.device, subject.shape)
    return in_scope and view.record.winner.config not in allowed(space, [text.where])
