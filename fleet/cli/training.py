"""`fleet advisors pairs`, `cycle`, `cycles` and `revert`."""

import logging
import shutil
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from fleet.advisors.cases import Case, cases_in, some_of
from fleet.advisors.cycle import revert, run_cycle
from fleet.advisors.evidence import grounds
from fleet.advisors.items import items_in, settlements
from fleet.advisors.lineage import cycles_in
from fleet.advisors.pairs import Pair, group_failures, lines_of, pairs_of
from fleet.advisors.records import Cycle, ItemOutcome
from fleet.advisors.settings import usable_advisors
from fleet.cli.cases import NO_CASES
from fleet.control.reader import FieldReader
from fleet.core.text import date_text, share_text
from fleet.field import open_field
from fleet.field.base import Field
from fleet.results.tables import table
from fleet.terminal.output import print_file, print_json, show, write_file
from fleet.terminal.progress import meter
from tuner.core.errors import InputError

log = logging.getLogger(__name__)


def run_pairs(to: Path | None, task: str | None, url: str | None) -> int:
    with closing(open_field(url)) as field:
        _, pairs = _pool(field, task)
    if not pairs:
        log.error(NO_CASES)
        return 1
    lines = list(lines_of(pairs))
    if to is None or str(to) == "-":
        print_file("".join(lines))
    else:
        write_file("".join(lines).encode(), to)
    census = ", ".join(f"{count} {label}" for label, count in group_failures(pairs).items())
    log.info("%d pairs (%s), in %d rows.", len(pairs), census, len(lines))
    return 0


def run_training(
    name: str, command: list[str], task: str | None, most: int, url: str | None, as_json: bool
) -> int:
    advisors, (student,) = usable_advisors(), usable_advisors([name])
    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]!r} is not a program that can be run. Nothing was trained.")
    with closing(open_field(url)) as field:
        cases, pairs = _pool(field, task)
        cycle = run_cycle(field, advisors, student, command, some_of(cases, most), pairs, meter)
    adopted = cycle.outcome is ItemOutcome.ADOPTED
    if as_json:
        print_json(asdict(cycle))
    else:
        now = f"{name} is now {cycle.new}" if adopted else f"{name} stays {cycle.old}"
        _show([cycle])
        show("", f"{cycle.outcome.capitalize()}: {cycle.detail}.", f"{now}.")
    return int(not adopted)


def show_cycles(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        cycles = cycles_in(field)
    if as_json:
        print_json(list(map(asdict, cycles)))
    elif cycles:
        _show(cycles)
    else:
        log.info("No cycle has run. See: fleet advisors cycle --help")


def run_revert(name: str, url: str | None) -> None:
    (student,) = usable_advisors([name])
    with closing(open_field(url)) as field:
        cycle = revert(field, student)
    show(f"{name} is {cycle.new} again, and no longer {cycle.old}.")


def _pool(field: Field, task: str | None) -> tuple[list[Case], list[Pair]]:
    cases = cases_in(every := grounds(FieldReader(field), task))
    return cases, pairs_of(cases, settlements(items_in(field, task), every))


def _show(cycles: list[Cycle]) -> None:
    rows = (
        [
            str(each.number),
            date_text(each.at),
            each.advisor,
            each.new,
            str(sum(each.pairs.values()) or "-"),
            *(share_text(score.accuracy if score else None) for score in (each.before, each.after)),
            share_text(each.preference),
            each.outcome.value,
        ]
        for each in cycles
    )
    head = ">Cycle,~When,~Advisor,~New model,>Pairs,>Before,>After,>Preferred,Outcome"
    show(table(head, rows))
