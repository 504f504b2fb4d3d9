"""Measuring a flock, and putting questions to it."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from fleet.advisors.cases import Case
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.lineage import cycles_in, is_trained
from fleet.advisors.questions import put, side_by_side
from fleet.advisors.records import Flock, Member, Question, Vote, newest
from fleet.advisors.scoring import Mark, examine
from fleet.advisors.weights import members_of
from fleet.field.base import Documents
from fleet.field.codec import fetch_all, store, warn_once

# Judges agree where one choice has this share of their weight.
AGREEMENT = 0.75
LEAST_CASES = 8

Meter = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Shows how far a job of so many steps is. It gives the function to call after each."""

log = logging.getLogger(__name__)


def measure(
    field: Documents, clients: Sequence[Client], cases: Sequence[Case], meter: Meter
) -> tuple[Flock | None, dict[str, list[Mark]]]:
    """Stores the next version, unless nobody gave enough replies.

    A trained model gets only held-out cases. A judge that was not measured stays as it was.
    """
    cycles, held_out = cycles_in(field), [case for case in cases if case.held_out]
    papers = [(each, held_out if is_trained(each.advisor, cycles) else cases) for each in clients]
    with meter("Cases", sum(len(paper) for _, paper in papers)) as done:
        found = side_by_side(lambda pair: examine(*pair, done), papers, len(papers))
    marks = {client.advisor.name: each for client, each in zip(clients, found, strict=True)}
    advisors = []
    for client, paper in papers:
        name = client.advisor.name
        if paper is held_out:
            log.info("%s is a trained model, so it got only the held-out cases.", name)
        if len(marks[name]) >= max(LEAST_CASES, len(paper) / 2):
            advisors.append(client.advisor)
        else:
            log.warning("%s answered too few cases to be measured. Any weight it had stays.", name)
    if not advisors:
        return None, marks
    before, measured = newest(fetch_all(field, Flock)), {advisor.name for advisor in advisors}
    kept = [
        replace(member, kept_from=member.kept_from or before.version)
        for member in (before.members if before else ())
        if before and member.name not in measured
    ]
    version = before.version + 1 if before else 1
    flock = Flock(version, time.time(), len(cases), members_of(advisors, marks) + kept)
    store(field, uuid.uuid4().hex, flock)
    return flock, marks


def shares_of(votes: Iterable[Vote]) -> dict[str, float]:
    """Of the weight, by choice. The greatest comes first."""
    sums: defaultdict[str, float] = defaultdict(float)
    for vote in votes:
        sums[vote.choice] += vote.weight
    total = sum(sums.values()) or 1
    return {choice: sums[choice] / total for choice in sorted(sums, key=lambda c: -sums[c])}


def agree(votes: Iterable[Vote]) -> bool:
    return max(shares_of(votes).values(), default=1) >= AGREEMENT


@dataclass(frozen=True)
class Panel:
    """The members of a flock that can be asked from here, and are still the models measured."""

    judges: Mapping[str, tuple[Client, Member]]

    @classmethod
    def of(cls, flock: Flock, clients: Iterable[Client]) -> "Panel":
        members = {(member.name, member.model): member for member in flock.members}
        return cls(
            {
                advisor.name: (client, members[advisor.name, advisor.model])
                for client in clients
                for advisor in [client.advisor]
                if (advisor.name, advisor.model) in members and "judge" in advisor.roles
            }
        )

    def poll(self, question: Question, category: str, heard: Sequence[Vote] = ()) -> list[Vote]:
        """One that is away, babbles or has no weight here abstains."""

        def vote(name: str) -> Vote | None:
            client, member = self.judges[name]
            try:
                answer = put(client, question, heard)
            except Unavailable as error:
                warn_once(f"A judge abstains. {error}.")
                return None
            weight = member.weight(category)
            return Vote(name, answer.choice, answer.reason, weight) if answer.choice else None

        names = [name for name, (_, member) in self.judges.items() if member.weight(category)]
        return [each for each in side_by_side(vote, names, len(names)) if each]

    def debate(self, question: Question, category: str, votes: list[Vote]) -> list[Vote]:
        """Each hears all, and votes again. One that gives no second vote keeps its first."""
        second = self.poll(question, category, votes)
        return list({vote.judge: vote for vote in [*votes, *second]}.values())
