"""The advisors' records in the field. As in all records, a new member needs a default."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field

from fleet.field.records import Count, Date, Share, Subject
from tuner.core.config import Config

Amount = Annotated[float, Field(ge=0)]
DAY_S = 86400
ALL = "all"
ADVISED = "llm:"
"""Prefix of `Trial.strategy` for a config that an advisor proposed. The advisor's name follows."""


@dataclass(frozen=True)
class Replica:
    """One server's statistics. The times are exponential moving averages.

    `pace_s` is its latency divided by the number of requests that it was serving. `trouble` is the
    error of its last request, if that failed.
    """

    pace_s: Amount = 0.0
    latency_s: Amount = 0.0
    heard_at: Date = 0.0
    replies: Count = 0
    trouble: str = ""


@dataclass(frozen=True)
class Request:
    """A request in flight. It counts as load, and against the token cap, until `ends_at`."""

    replica: str
    ahead: Count
    ends_at: Date
    prompt_tokens: Count
    most_tokens: Count


@dataclass(frozen=True)
class Account:
    """An advisor's load and token use, over the whole fleet. Stored by its name.

    `day` counts from 1970, in UTC. `refused` counts the `proposed` configs that were invalid,
    banned or already tried.
    """

    KIND: ClassVar[str] = "advisor"

    name: str
    family: str
    model: str
    tokens_per_day: Count | None = None
    day: Count = 0
    tokens_that_day: Count = 0
    prompt_tokens: Count = 0
    reply_tokens: Count = 0
    requests: Count = 0
    errors: Count = 0
    proposed: Count = 0
    refused: Count = 0
    replicas: dict[str, Replica] = field(default_factory=dict)
    under_way: dict[str, Request] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens

    def tokens_today(self, now: float) -> int:
        return self.tokens_that_day if self.day >= now // DAY_S else 0

    def load(self, replica: str, now: float) -> int:
        return sum(r.replica == replica and r.ends_at > now for r in self.under_way.values())


@dataclass(frozen=True)
class Question:
    """A multiple-choice question. `choices` is keyed by letter."""

    evidence: str
    choices: dict[str, str]


@dataclass(frozen=True)
class Score:
    """An advisor's results on the cases it replied to. `chance` is the accuracy of guessing."""

    cases: Count
    accuracy: Share
    chance: Share
    trap_resistance: Share | None
    overthink: Amount | None
    reward: float
    unreadable: Count


@dataclass(frozen=True)
class Member:
    """One judge in a flock. `scores` and `weights` are keyed by category, and by `ALL`.

    The weights have been divided by 1 + `congestion`. If the judge could not be measured again,
    `kept_from` is the version of the flock that it was copied from.
    """

    name: str
    family: str
    model: str
    scores: dict[str, Score]
    weights: dict[str, Amount]
    congestion: Amount
    kept_from: Count | None = None

    def __post_init__(self) -> None:
        if ALL not in self.scores:
            raise ValueError("a member needs an overall score")

    def weight(self, category: str) -> float:
        return self.weights.get(category, self.weights.get(ALL, 0.0))


@dataclass(frozen=True)
class Flock:
    """One measurement of all judges. Stored by a random id, and never changed."""

    KIND: ClassVar[str] = "flock"

    version: Count
    at: Date
    cases: Count
    members: list[Member]


@dataclass(frozen=True)
class Vote:
    judge: str
    choice: str
    reason: str
    weight: Amount


@dataclass(frozen=True)
class Item:
    """Proposals that the flock has ranked. Stored by its id, under the kind `item:TASK`.

    `debate` has the second votes, if the first ones disagreed. `ruling` is a person's choice.
    """

    KIND: ClassVar[str] = "item"

    id: str
    at: Date
    subject: Subject
    flock: Count
    question: Question
    configs: dict[str, Config]
    votes: list[Vote]
    debate: list[Vote] | None
    ruling: str | None = None
    ruled_by: str = ""

    def __post_init__(self) -> None:
        named = {vote.choice for vote in [*self.votes, *(self.debate or ())]} | {self.ruling}
        letters = self.configs.keys()
        if not self.votes or letters != self.question.choices.keys() or named - {None, *letters}:
            raise ValueError("an item's votes must name its choices")


class CycleOutcome(StrEnum):
    ADOPTED = "adopted"
    HALTED = "halted"
    NO_BETTER = "no better"
    FAILED = "failed"
    REVERTED = "reverted"


@dataclass(frozen=True)
class Cycle:
    """One round of training. Stored by a random id. `base` is the model in the settings.

    The scores are on held-out cases. `preference` is the share of the flock that prefers `new`.
    """

    KIND: ClassVar[str] = "cycle"

    number: Count
    at: Date
    author: str
    advisor: str
    base: str
    old: str
    new: str
    outcome: CycleOutcome
    detail: str = ""
    flock: Count | None = None
    pairs: dict[str, Count] = field(default_factory=dict)
    before: Score | None = None
    after: Score | None = None
    preference: Share | None = None


def newest(flocks: Iterable[Flock]) -> Flock | None:
    """The latest flock. The date breaks ties: two merged fields may have used the same version."""
    return max(flocks, key=lambda flock: (flock.version, flock.at), default=None)


def in_order(cycles: Iterable[Cycle]) -> list[Cycle]:
    return sorted(cycles, key=lambda cycle: (cycle.number, cycle.at))
