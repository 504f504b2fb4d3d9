"""The training pool, as the conversational preference pairs that TRL's DPO trainer reads."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from fleet.advisors.cases import MAX_TRIALS, Case
from fleet.advisors.evidence import Ground, in_brief, is_held_out
from fleet.advisors.items import Label, Settlement, tried_of
from fleet.advisors.questions import messages_of, reply_of
from fleet.advisors.records import Item, Question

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
    """No held-out config is on either side of one, or in its evidence."""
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


def group_failures(pairs: Sequence[Pair]) -> dict[str, int]:
    counts = Counter(pair.label for pair in pairs)
    return {label.value: counts[label] for label in Label}


def _pairs_in(settlement: Settlement) -> Iterator[Pair]:
    item, label, best = settlement.item, settlement.label, settlement.best
    held = {letter for letter, each in item.configs.items() if is_held_out(item.subject.task, each)}
    if label and best and best not in held:
        question = _teachable(item, settlement.ground)
        over = (letter for letter in settlement.over if letter not in held)
        yield from (Pair(item.id, label, question, best, letter) for letter in over)


def _teachable(item: Item, ground: Ground) -> Question:
    """Its evidence anew: what was known before any choice was tried, less what is held out."""
    choices = set(map(id, tried_of(item, ground).values()))
    known = list(takewhile(lambda trial: id(trial) not in choices, ground.trials))[-MAX_TRIALS:]
    open = [trial for trial in known if not is_held_out(item.subject.task, trial.config)]
    return ground.question(in_brief(open), ground.which_is_best, list(item.configs.values()))
