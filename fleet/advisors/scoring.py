"""How well an advisor answers cases."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from fleet.advisors.cases import Case
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.questions import Answer, put, side_by_side
from fleet.advisors.records import ALL, Score

TRAP_BONUS = 0.5
TAX_PER_TOKEN = 0.1 / 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mark:
    case: Case
    answer: Answer

    @property
    def is_right(self) -> bool:
        return self.answer.choice == self.case.answer

    @property
    def reward(self) -> float:
        right = self.is_right
        return right * (1 + TRAP_BONUS * self.case.trap - TAX_PER_TOKEN * self.answer.tokens)


def examine(client: Client, cases: Sequence[Case], done: Callable[[], None]) -> list[Mark]:
    """A reply that names no choice is wrong. A case that got no reply is left out."""
    troubles: list[str] = []

    def mark(case: Case) -> Mark | None:
        try:
            return Mark(case, put(client, case.question))
        except Unavailable as error:
            troubles.append(str(error))
            return None
        finally:
            done()

    marks = side_by_side(mark, cases, client.advisor.parallel * len(client.replicas))
    if troubles:
        log.warning("%d of %d cases got no reply from %s.", len(troubles), len(cases), troubles[0])
    return [each for each in marks if each]


def score_of(marks: Sequence[Mark]) -> Score:
    traps = [mark.is_right for mark in marks if mark.case.trap]
    tokens = [mark.answer.tokens for mark in marks if mark.is_right]
    return Score(
        cases=len(marks),
        accuracy=fmean(mark.is_right for mark in marks),
        chance=fmean(1 / len(mark.case.question.choices) for mark in marks),
        trap_resistance=fmean(traps) if traps else None,
        overthink=fmean(tokens) if tokens else None,
        reward=fmean(mark.reward for mark in marks),
        unreadable=sum(mark.answer.choice is None for mark in marks),
    )


def scores_of(marks: Sequence[Mark]) -> dict[str, Score]:
    """Of all, and of each category."""
    categories = sorted({mark.case.category for mark in marks})
    return {ALL: score_of(marks)} | {
        name: score_of([mark for mark in marks if mark.case.category == name])
        for name in categories
    }
