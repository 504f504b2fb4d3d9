"""The training pool, as the conversational preference pairs that TRL's DPO trainer reads."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fleet.advisors.cases import Case
from fleet.advisors.evidence import is_held_out
from fleet.advisors.items import Label, Settlement
from fleet.advisors.questions import messages_of, reply_of
from fleet.advisors.records import Question

FORMAT = 1
# The trainer takes no weights, so a pair is written so many times.
COPIES = {Label.MEASURED: 3, Label.PERSON: 2, Label.MODELS: 1}


@dataclass(frozen=True)
class Pair:
    source: str
    label: Label
    question: Question
    chosen: str
    rejected: str


def pairs_of(cases: Iterable[Case], settled: Iterable[Settlement]) -> list[Pair]:
    """No held-out config is on either side of one."""
    pairs = [
        Pair(case.id, Label.MEASURED, case.question, case.answer, letter)
        for case in cases
        for letter in case.question.choices
        if letter != case.answer and not case.held_out
    ]
    return pairs + [pair for each in settled for pair in _pairs_in(each)]


def lines_of(pairs: Iterable[Pair]) -> Iterator[str]:
    for pair in pairs:
        row = {
            "prompt": messages_of(pair.question),
            "chosen": [{"role": "assistant", "content": reply_of(pair.chosen)}],
            "rejected": [{"role": "assistant", "content": reply_of(pair.rejected)}],
            "source": pair.source,
            "basis": pair.label,
            "format": FORMAT,
        }
        yield from [json.dumps(row) + "\n"] * COPIES[pair.label]


def census_of(pairs: Sequence[Pair]) -> dict[str, int]:
    counts = Counter(pair.label for pair in pairs)
    return {label.value: counts[label] for label in Label}


def _pairs_in(settlement: Settlement) -> Iterator[Pair]:
    item, label, best = settlement.item, settlement.label, settlement.best
    held = {letter for letter, each in item.configs.items() if is_held_out(item.subject.task, each)}
    for letter in settlement.over:
        if label and best and not held & {best, letter}:
            yield Pair(item.id, label, item.question, best, letter)
