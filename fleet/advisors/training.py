"""Training an advisor: preference pairs, the training cycle, and the decision to adopt a model."""

import json
import logging
import os
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from fleet.advisors.cases import MAX_TRIALS, Case, cases_in, sample_cases
from fleet.advisors.client import Client, account_of
from fleet.advisors.flock import MIN_CASES, Panel, all_clients, measure, shares_of
from fleet.advisors.history import SearchHistory, is_held_out, read_histories, sample_trials
from fleet.advisors.items import Basis, Settlement, items_in, settlements, trials_by_letter
from fleet.advisors.questions import Answer, messages_of, parallel_map, reply_of, text_of
from fleet.advisors.records import Account, Cycle, CycleOutcome, Item, Question, Score
from fleet.advisors.scoring import Grade, grade_advisor, score_of
from fleet.advisors.settings import Advisor, as_trained, cycles_in, model_of, with_model
from fleet.control.reader import FieldReader
from fleet.core.identity import author
from fleet.core.processes import start_child, wait_forwarding_signals
from fleet.core.text import counted
from fleet.field.base import Field
from fleet.field.codec import amend, store
from fleet.terminal.progress import meter
from tuner.core.errors import InputError
from tuner.core.home import home_folder, write_private

FORMAT = 1
# The trainer takes no weights, so a pair is written this many times.
COPIES = {Basis.MEASURED: 3, Basis.PERSON: 2, Basis.MODELS: 1}
MAX_MODEL = 200
MIN_REWARD_GAIN = 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pair:
    """A preference between two choices of a question. `source` is the id of a case or an item."""

    source: str
    basis: Basis
    question: Question
    chosen: str
    rejected: str


def cases_and_pairs(field: Field, task: str | None) -> tuple[list[Case], list[Pair]]:
    """All cases, and the training pairs. No held-out config is in a pair or in its evidence."""
    cases = cases_in(histories := read_histories(FieldReader(field), task))
    settled = settlements(items_in(field, task), histories)
    pairs = [
        Pair(case.id, Basis.MEASURED, case.question, case.answer, letter)
        for case in cases
        for letter in case.question.choices
        if letter != case.answer and not case.held_out
    ]
    return cases, pairs + [pair for each in settled for pair in _pairs_in(each)]


def lines_of(pairs: Iterable[Pair]) -> Iterator[str]:
    """JSON lines, in the conversational preference format that TRL's DPO trainer reads."""
    for pair in pairs:
        row = {
            "prompt": messages_of(pair.question),
            "chosen": [{"role": "assistant", "content": reply_of(pair.chosen)}],
            "rejected": [{"role": "assistant", "content": reply_of(pair.rejected)}],
            "source": pair.source,
            "basis": pair.basis,
            "format": FORMAT,
        }
        yield from [json.dumps(row) + "\n"] * COPIES[pair.basis]


def count_by_basis(pairs: Sequence[Pair]) -> dict[str, int]:
    counts = Counter(pair.basis for pair in pairs)
    return {basis.value: counts[basis] for basis in Basis}


def _pairs_in(settlement: Settlement) -> Iterator[Pair]:
    item, basis, best = settlement.item, settlement.basis, settlement.best
    held = {letter for letter, each in item.configs.items() if is_held_out(item.subject.task, each)}
    if basis and best and best not in held:
        question = _training_question(item, settlement.history)
        over = (letter for letter in settlement.over if letter not in held)
        yield from (Pair(item.id, basis, question, best, letter) for letter in over)


def _training_question(item: Item, history: SearchHistory) -> Question:
    """Rebuilds an item's question from earlier trials only, without held-out configs."""
    choices = set(map(id, trials_by_letter(item, history).values()))
    known = list(takewhile(lambda trial: id(trial) not in choices, history.trials))[-MAX_TRIALS:]
    configs = list(item.configs.values())
    trainable = [trial for trial in known if not is_held_out(item.subject.task, trial.config)]
    return history.question(sample_trials(trainable), history.which_is_best, configs)


class _Failed(Exception):
    """The cycle cannot be judged, so the old model stays."""


def run_cycle(
    field: Field, student: Advisor, command: Sequence[str], task: str | None, max_cases: int
) -> Cycle:
    """Measures the flock, trains the student, tests the new model, and stores the result."""
    cases, pairs = cases_and_pairs(field, task)
    cases = sample_cases(cases, max_cases)
    held_out = [case for case in cases if case.held_out]
    if len(held_out) < MIN_CASES or not pairs:
        raise InputError(
            f"a cycle needs pairs and {MIN_CASES} held-out cases, and there are {len(pairs)} "
            f"and {len(held_out)}. 200 trials give about 13, if --cases allows."
        )
    id, cycle = uuid.uuid4().hex, _new_cycle(field, student, CycleOutcome.FAILED)
    cycle = replace(cycle, new=f"{student.name.lower()}-{cycle.number}-{id[:4]}")
    clients = all_clients(field)
    try:
        flock, grades = measure(field, clients, cases)
        before = [grade for grade in grades[student.name] if grade.case.held_out]
        _require_all(before, held_out, cycle.old)
        if flock is None:
            raise _Failed("no advisor answered enough cases to be measured")
        cycle = replace(
            cycle, flock=flock.version, pairs=count_by_basis(pairs), before=score_of(before)
        )
        cycle = replace(cycle, new=_train(command, cycle, pairs))
        with meter("Held-out cases", len(held_out)) as done:
            trained = Client(with_model(student, cycle.new), field, waits=True, is_candidate=True)
            after = grade_advisor(trained, held_out, done)
        _require_all(after, held_out, cycle.new)
        if [grade.answer for grade in after] == [grade.answer for grade in before]:
            log.warning("Every reply is unchanged. Does the endpoint ignore the model name?")
        panel = impartial_panel(Panel.of(flock, clients), student)
        with meter("The flock's preference", len(held_out)) as done:
            preferred = preference(panel, before, after, done)
        outcome, detail = decide_adoption(score_of(before), score_of(after), preferred)
        cycle = replace(
            cycle, outcome=outcome, detail=detail, after=score_of(after), preference=preferred
        )
    except _Failed as failure:
        cycle = replace(cycle, detail=str(failure))
    except KeyboardInterrupt:
        cycle = replace(cycle, detail="it was interrupted")
    return _store_cycle(field, id, student, replace(cycle, at=time.time()))


def revert(field: Field, student: Advisor) -> Cycle:
    """Returns an advisor to the model in its settings."""
    cycle = replace(_new_cycle(field, student, CycleOutcome.REVERTED), new=student.model)
    if cycle.old == cycle.new:
        raise InputError(f"{student.name} is {student.model} already, as in the settings.")
    return _store_cycle(field, uuid.uuid4().hex, student, cycle)


def _store_cycle(field: Field, id: str, student: Advisor, cycle: Cycle) -> Cycle:
    store(field, id, cycle)
    (now,) = as_trained([student], cycles_in(field))
    amend(field, Account, student.name, partial(account_of, now))
    return cycle


def _new_cycle(field: Field, student: Advisor, outcome: CycleOutcome) -> Cycle:
    cycles = cycles_in(field)
    number = 1 + max((cycle.number for cycle in cycles), default=0)
    old = model_of(student.name, student.model, cycles)
    return Cycle(number, time.time(), author(), student.name, student.model, old, "", outcome)


def _require_all(grades: list[Grade], cases: Sequence[Case], model: str) -> None:
    if missing := len(cases) - len(grades):
        raise _Failed(f"{model} gave no reply to {counted(missing, 'held-out case')}")


def _train(command: Sequence[str], cycle: Cycle, pairs: Sequence[Pair]) -> str:
    """Runs the training command. Returns the name under which the new model is served."""
    folder = home_folder("cycles", cycle.new)
    write_private(file := folder / "pairs.jsonl", "".join(lines_of(pairs)))
    variables = {
        "FLEET_PAIRS": str(file),
        "FLEET_OUTPUT": str(folder),
        "FLEET_MODEL": cycle.old,
        "FLEET_NEW_MODEL": cycle.new,
    }
    log.info("Training %s on %s in %s.", cycle.old, counted(len(pairs), "pair"), file)
    try:
        process = start_child(list(command), env=os.environ | variables, stdout=sys.stderr.fileno())
    except (OSError, subprocess.SubprocessError) as error:
        raise _Failed(f"{Path(command[0]).name} cannot be run: {error}") from None
    if status := wait_forwarding_signals(process):
        raise _Failed(f"the training command ended with exit status {status}")
    if not (note := folder / "model").is_file():
        return cycle.new
    with note.open(encoding="utf-8-sig", errors="replace") as text:
        name = text.read(2**16).strip()  # The command may have put the model itself there.
    if not 0 < len(name) <= MAX_MODEL or not name.isprintable() or name == cycle.old:
        raise _Failed("the command's file `model` should have one line: the new model's own name")
    return name


def impartial_panel(panel: Panel, student: Advisor) -> Panel:
    """The judges without the student, and without its family if another family has weight."""
    others = {name: each for name, each in panel.judges.items() if name != student.name}
    other_families = {
        name: (client, member)
        for name, (client, member) in others.items()
        if member.family.lower() != student.family.lower() and any(member.weights.values())
    }
    return Panel(other_families or others)


def preference(
    panel: Panel, before: Sequence[Grade], after: Sequence[Grade], done: Callable[[], None]
) -> float | None:
    """The share of the flock that prefers the new replies, or None if there is no judge.

    The replies are shown anonymously, and in both orders.
    """

    def share(pair: tuple[Grade, Grade]) -> list[float]:
        (old, new), shares = map(_answer_text, (pair[0].answer, pair[1].answer)), []
        case = pair[0].case
        for letter, choices in ("A", {"A": new, "B": old}), ("B", {"A": old, "B": new}):
            asked = "\n".join(f"> {line}" for line in text_of(case.question).splitlines())
            text = f"Two advisors were asked:\n{asked}\nWhich of these replies is the better?"
            if old == new:
                shares.append(0.5)
            elif votes := panel.poll(Question(text, choices), case.category):
                shares.append(shares_of(votes).get(letter, 0))
        done()
        return shares

    if not any(any(member.weights.values()) for _, member in panel.judges.values()):
        return None
    width = min(client.advisor.parallel for client, _ in panel.judges.values())
    found = parallel_map(share, list(zip(before, after, strict=True)), width)
    return fmean(every) if (every := [each for shares in found for each in shares]) else None


def decide_adoption(
    before: Score, after: Score, preferred: float | None
) -> tuple[CycleOutcome, str]:
    """Decides on held-out results. Judges' votes alone cannot promote a model."""
    change = f"held-out accuracy went from {before.accuracy:.0%} to {after.accuracy:.0%}"
    if after.accuracy < before.accuracy and (preferred or 0) > 0.5:
        why = f"the flock prefers the new model, but {change}: it games the judges"
        return CycleOutcome.HALTED, why
    change += f", and the reward from {before.reward:.2f} to {after.reward:.2f}"
    better = after.accuracy >= before.accuracy and after.reward >= before.reward + MIN_REWARD_GAIN
    return CycleOutcome.ADOPTED if better else CycleOutcome.NO_BETTER, change


def _answer_text(answer: Answer) -> str:
    return f'It chose {answer.choice}: "{answer.reason}"' if answer.choice else "It chose nothing."
