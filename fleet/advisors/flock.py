"""The flock: the advisors as weighted judges. Measures a flock, and collects its votes."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet.advisors.cases import Case
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.questions import ask_question, parallel_map
from fleet.advisors.records import Flock, Member, Question, Vote, newest
from fleet.advisors.scoring import Grade, grade_advisor, members_of
from fleet.advisors.settings import as_trained, cycles_in, is_trained, usable_advisors
from fleet.field.base import Documents, Field
from fleet.field.codec import fetch_all, store, warn_once
from fleet.results.documents import Document
from fleet.terminal.progress import meter

# Judges agree when one choice has this share of their weight.
AGREEMENT = 0.75
MIN_CASES = 8
_PROBE = Question(
    "A kernel took 2 ms, and another 9 ms. Which time is the faster?", {"A": "9 ms", "B": "2 ms"}
)

log = logging.getLogger(__name__)


def all_clients(field: Field) -> list[Client]:
    """A waiting client for each configured advisor, with its current model."""
    return [Client(e, field, waits=True) for e in as_trained(usable_advisors(), cycles_in(field))]


def check_replicas(field: Field) -> list[Document]:
    """Asks each replica of each advisor one short question."""
    clients = [
        Client(advisor.model_copy(update={"url": [url]}), field)
        for advisor in as_trained(usable_advisors(), cycles_in(field))
        for url in advisor.url
    ]
    return parallel_map(_check_replica, clients, len(clients))


def _check_replica(client: Client) -> Document:
    name, (replica,), started = client.advisor.name, client.replicas, time.monotonic()
    try:
        unread = ask_question(client, _PROBE).choice is None
        trouble = "its reply names no choice. It may need more max_tokens" if unread else None
    except Unavailable as error:
        trouble = str(error).removeprefix(f"{name}: ").removeprefix(f"{replica}: ")
    took_s = time.monotonic() - started
    return {"advisor": name, "replica": replica, "took_s": took_s, "trouble": trouble}


def measure(
    field: Documents, clients: Sequence[Client], cases: Sequence[Case]
) -> tuple[Flock | None, dict[str, list[Grade]]]:
    """Scores the advisors and stores the next flock, unless none gave enough replies.

    A trained model gets only held-out cases. A judge that was not measured keeps its weights.
    """
    cycles, held_out = cycles_in(field), [case for case in cases if case.held_out]
    exams = [(each, held_out if is_trained(each.advisor, cycles) else cases) for each in clients]
    with meter("Cases", sum(len(exam) for _, exam in exams)) as done:
        found = parallel_map(lambda pair: grade_advisor(*pair, done), exams, len(exams))
    grades = {client.advisor.name: each for client, each in zip(clients, found, strict=True)}
    advisors = []
    for client, exam in exams:
        name = client.advisor.name
        if exam is held_out:
            log.info("%s is a trained model, so it got only the held-out cases.", name)
        if len(grades[name]) >= max(MIN_CASES, len(exam) / 2):
            advisors.append(client.advisor)
        else:
            log.warning("%s answered too few cases to be measured. It keeps its weights.", name)
    if not advisors:
        return None, grades
    before, measured = newest(fetch_all(field, Flock)), {advisor.name for advisor in advisors}
    kept = [
        replace(member, kept_from=member.kept_from or before.version)
        for member in (before.members if before else ())
        if before and member.name not in measured
    ]
    version = before.version + 1 if before else 1
    flock = Flock(version, time.time(), len(cases), members_of(advisors, grades) + kept)
    store(field, uuid.uuid4().hex, flock)
    return flock, grades


def shares_of(votes: Iterable[Vote]) -> dict[str, float]:
    """Each choice's share of the votes' weight, the largest first."""
    sums: defaultdict[str, float] = defaultdict(float)
    for vote in votes:
        sums[vote.choice] += vote.weight
    total = sum(sums.values()) or 1
    return {choice: sums[choice] / total for choice in sorted(sums, key=lambda c: -sums[c])}


def agree(votes: Iterable[Vote]) -> bool:
    return max(shares_of(votes).values(), default=1) >= AGREEMENT


@dataclass(frozen=True)
class Panel:
    """The flock's members that this box can ask, and whose model has not changed since scoring."""

    judges: Mapping[str, tuple[Client, Member]]

    @classmethod
    def of(cls, flock: Flock, clients: Iterable[Client]) -> "Panel":
        members = {(member.name, member.model): member for member in flock.members}
        keyed = (((c.advisor.name, c.advisor.model), c) for c in clients)
        judges = ((key, c) for key, c in keyed if key in members and "judge" in c.advisor.roles)
        return cls({client.advisor.name: (client, members[key]) for key, client in judges})

    def poll(
        self, question: Question, category: str, earlier_votes: Sequence[Vote] = ()
    ) -> list[Vote]:
        """Collects votes. A judge that is down, names no choice or has no weight abstains."""

        def vote(name: str) -> Vote | None:
            client, member = self.judges[name]
            try:
                answer = ask_question(client, question, earlier_votes)
            except Unavailable as error:
                warn_once(f"A judge abstains. {error}.")
                return None
            weight = member.weight(category)
            return Vote(name, answer.choice, answer.reason, weight) if answer.choice else None

        names = [name for name, (_, member) in self.judges.items() if member.weight(category)]
        return [each for each in parallel_map(vote, names, len(names)) if each]

    def debate(self, question: Question, category: str, votes: list[Vote]) -> list[Vote]:
        """Each judge sees all votes and votes again. One that does not keeps its first vote."""
        second = self.poll(question, category, votes)
        return list({vote.judge: vote for vote in [*votes, *second]}.values())
