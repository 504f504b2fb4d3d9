"""`fleet advisors score` and `flock`."""

import logging
from contextlib import closing
from dataclasses import asdict

from fleet.advisors.cases import distil, some_of
from fleet.advisors.client import Client
from fleet.advisors.flock import LEAST_CASES, measure
from fleet.advisors.lineage import as_trained, cycles_in
from fleet.advisors.records import ALL, Flock, Member, newest
from fleet.advisors.settings import usable_advisors
from fleet.control.reader import FieldReader
from fleet.core.text import count_text, counted, date_text, share_text
from fleet.field import open_field
from fleet.field.codec import fetch_all
from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import print_json, show
from fleet.terminal.progress import meter
from tuner.core.errors import InputError

log = logging.getLogger(__name__)


def run_score(task: str | None, most: int, url: str | None, as_json: bool) -> int:
    advisors = usable_advisors()
    with closing(open_field(url)) as field:
        if len(cases := some_of(distil(FieldReader(field), task), most)) < LEAST_CASES:
            log.error(
                "A flock needs %d cases, and there are %d. Tune more.", LEAST_CASES, len(cases)
            )
            return 1
        clients = [Client(e, field, patient=True) for e in as_trained(advisors, cycles_in(field))]
        flock, _ = measure(field, clients, cases, meter)
    if flock is None:
        log.error("The flock is as it was. Try: fleet advisors check")
        return 1
    _show(flock, as_json)
    return 0


def show_flock(version: int | None, url: str | None, as_json: bool) -> int:
    with closing(open_field(url)) as field:
        flocks = fetch_all(field, Flock)
    if (latest := newest(flocks)) is None:
        log.error("No flock has been measured. Run: fleet advisors score")
        return 1
    if (flock := newest(each for each in flocks if version in (None, each.version))) is None:
        raise InputError(f"there is no flock {version}. They go from 1 to {latest.version}.")
    _show(flock, as_json)
    return 0


def _show(flock: Flock, as_json: bool) -> None:
    if as_json:
        print_json(asdict(flock))
        return
    head = "~Advisor,Category,>Cases,>Right,>Traps,>Overthink,>Reward,>Weight"
    show(
        f"Flock {flock.version}, on {counted(flock.cases, 'case')}, at {date_text(flock.at)}",
        "",
        table(head, (row for member in flock.members for row in _rows(member))),
        *(note for member in flock.members for note in _notes(member)),
    )
    families = {member.family.lower() for member in flock.members if member.weight(ALL)}
    if len(families) == 1 and sum(bool(member.weight(ALL)) for member in flock.members) > 1:
        log.info("The judges with a weight are of one family, and may share its blind spots.")


def _rows(member: Member) -> list[list[Cell]]:
    return [
        [
            plain(member.name * (category == ALL), "bold"),
            category,
            str(score.cases),
            share_text(score.accuracy),
            share_text(score.trap_resistance),
            count_text(score.overthink),
            f"{score.reward:.2f}",
            f"{member.weight(category):.2f}",
        ]
        for category, score in member.scores.items()
    ]


def _notes(member: Member) -> list[str]:
    score, notes = member.scores[ALL], []
    if not member.weight(ALL):
        notes.append(f"has no weight. Guessing gets {score.chance:.0%} right")
    elif member.congestion >= 0.05:
        notes.append(f"errs as others do, which divides its weights by {1 + member.congestion:.2f}")
    if member.kept_from:
        notes.append(f"is as it was measured for flock {member.kept_from}")
    if score.unreadable:
        notes.append(f"named no choice in {score.unreadable} of its replies")
    return [f"{member.name} {note}." for note in notes]
