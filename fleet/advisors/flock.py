"""Measuring a flock, and putting questions to it."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from fleet.advisors.cases import Case
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.lineage import cycles_in, is_trained
from fleet.advisors.questions import put, side_by_side
from fleet.advisors.records import Flock, Member, Question, Vote
from fleet.advisors.scoring import Mark, examine
from fleet.advisors.weights import members_of
from fleet.field.base import Documents
from fleet.field.codec import fetch_all, store, warn_once

# Judges agree where one choice has this share of their weight.
AGREEMENT = 0.75

Meter = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Shows how far a job of so many steps is. It gives the function to call after each."""


def measure(
    field: Documents, clients: Sequence[Client], cases: Sequence[Case], meter: Meter
) -> tuple[Flock | None, dict[str, list[Mark]]]:
    """Stores the next version, unless nobody replied. A trained model gets only held-out cases."""
    cycles, held_out = cycles_in(field), [case for case in cases if case.held_out]
    papers = [(each, held_out if is_trained(each.advisor, cycles) else cases) for each in clients]
    with meter("Cases", sum(len(paper) for _, paper in papers)) as done:
        found = side_by_side(lambda pair: examine(*pair, done), papers, len(papers))
    marks = {client.advisor.name: each for client, each in zip(clients, found, strict=True)}
    if not (advisors := [client.advisor for client in clients if marks[client.advisor.name]]):
        return None, marks
    version = 1 + max((flock.version for flock in fetch_all(field, Flock)), default=0)
    flock = Flock(version, time.time(), len(cases), members_of(advisors, marks))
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
