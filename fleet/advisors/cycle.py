"""One cycle: measure the flock, export the pool, train the student, and test what comes of it."""

import logging
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fleet.advisors import tripwire
from fleet.advisors.cases import Case
from fleet.advisors.client import Client, account_of
from fleet.advisors.flock import LEAST_CASES, Meter, Panel, measure
from fleet.advisors.lineage import as_trained, cycles_in, model_of, with_model
from fleet.advisors.pairs import Pair, group_failures, lines_of
from fleet.advisors.records import Account, Cycle, ItemOutcome
from fleet.advisors.scoring import Mark, examine, score_of
from fleet.advisors.settings import Advisor
from fleet.core.identity import author
from fleet.core.processes import start_child, wait_forwarding_signals
from fleet.core.text import counted
from fleet.field.base import Field
from fleet.field.codec import amend, store
from tuner.core.errors import InputError
from tuner.core.home import home_folder, write_private

MAX_MODEL = 200

log = logging.getLogger(__name__)


class _Failed(Exception):
    """The cycle cannot be judged, so the old model stays."""


def run_cycle(
    field: Field,
    advisors: Sequence[Advisor],
    student: Advisor,
    command: Sequence[str],
    cases: Sequence[Case],
    pairs: Sequence[Pair],
    meter: Meter,
) -> Cycle:
    """The advisors are as in the settings, and have the student among them."""
    held_out = [case for case in cases if case.held_out]
    if len(held_out) < LEAST_CASES or not pairs:
        raise InputError(
            f"a cycle needs pairs and {LEAST_CASES} held-out cases, and there are {len(pairs)} "
            f"and {len(held_out)}. 200 trials give about 13, if --cases allows."
        )
    id, cycle = uuid.uuid4().hex, _next(field, student, ItemOutcome.FAILED)
    cycle = replace(cycle, new=f"{student.name.lower()}-{cycle.number}-{id[:4]}")
    clients = [Client(each, field, patient=True) for each in as_trained(advisors, cycles_in(field))]
    try:
        flock, marks = measure(field, clients, cases, meter)
        before = _whole([m for m in marks[student.name] if m.case.held_out], held_out, cycle.old)
        if flock is None:
            raise _Failed("no advisor answered enough cases to be measured")
        cycle = replace(
            cycle, flock=flock.version, pairs=group_failures(pairs), before=score_of(before)
        )
        cycle = replace(cycle, new=_train(command, cycle, pairs))
        with meter("Held-out cases", len(held_out)) as done:
            trained = Client(with_model(student, cycle.new), field, patient=True, on_trial=True)
            after = _whole(examine(trained, held_out, done), held_out, cycle.new)
        if [mark.answer for mark in after] == [mark.answer for mark in before]:
            log.warning("Every reply is as before. Does the endpoint heed the model's name?")
        panel = tripwire.impartial(Panel.of(flock, clients), student)
        with meter("The flock's preference", len(held_out)) as done:
            preferred = tripwire.preference(panel, before, after, done)
        outcome, detail = tripwire.decide(score_of(before), score_of(after), preferred)
        cycle = replace(
            cycle, outcome=outcome, detail=detail, after=score_of(after), preference=preferred
        )
    except _Failed as failure:
        cycle = replace(cycle, detail=str(failure))
    except KeyboardInterrupt:
        cycle = replace(cycle, detail="it was interrupted")
    return _keep(field, id, student, replace(cycle, at=time.time()))


def revert(field: Field, student: Advisor) -> Cycle:
    """Goes back to the model in the settings."""
    cycle = replace(_next(field, student, ItemOutcome.REVERTED), new=student.model)
    if cycle.old == cycle.new:
        raise InputError(f"{student.name} is {student.model} already, as in the settings.")
    return _keep(field, uuid.uuid4().hex, student, cycle)


def _keep(field: Field, id: str, student: Advisor, cycle: Cycle) -> Cycle:
    store(field, id, cycle)
    (now,) = as_trained([student], cycles_in(field))
    amend(field, Account, student.name, partial(account_of, now))
    return cycle


def _next(field: Field, student: Advisor, outcome: ItemOutcome) -> Cycle:
    cycles = cycles_in(field)
    number = 1 + max((cycle.number for cycle in cycles), default=0)
    old = model_of(student.name, student.model, cycles)
    return Cycle(number, time.time(), author(), student.name, student.model, old, "", outcome)


def _whole(marks: list[Mark], cases: Sequence[Case], model: str) -> list[Mark]:
    if missing := len(cases) - len(marks):
        raise _Failed(f"{model} gave no reply to {counted(missing, 'held-out case')}")
    return marks


def _train(command: Sequence[str], cycle: Cycle, pairs: Sequence[Pair]) -> str:
    """Gives the name under which the student's endpoint now serves the new model."""
    folder = home_folder("cycles", cycle.new)
    write_private(file := folder / "pairs.jsonl", "".join(lines_of(pairs)))
    told = {
        "FLEET_PAIRS": str(file),
        "FLEET_OUTPUT": str(folder),
        "FLEET_MODEL": cycle.old,
        "FLEET_NEW_MODEL": cycle.new,
    }
    log.info("Training %s on %s in %s.", cycle.old, counted(len(pairs), "pair"), file)
    try:
        process = start_child(list(command), env=os.environ | told, stdout=sys.stderr.fileno())
    except (OSError, subprocess.SubprocessError) as error:
        raise _Failed(f"{Path(command[0]).name} cannot be run: {error}") from None
    if status := wait_forwarding_signals(process):
        raise _Failed(f"the training command ended with exit status {status}")
    if not (note := folder / "model").is_file():
        return cycle.new
    name = note.read_text("utf-8-sig", "replace").strip()
    if not 0 < len(name) <= MAX_MODEL or not name.isprintable() or name == cycle.old:
        raise _Failed("the command's file `model` should have one line: the new model's own name")
    return name
