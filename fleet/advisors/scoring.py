"""Scores advisors on cases, and derives each judge's weight: reliability / (1 + congestion).

Reliability is the log-odds of a right answer minus those of a guess. Congestion is the sum of the
correlations of a judge's errors with those of the other judges that have a weight. A wrong answer
has no reward, and a right one has 1, plus a bonus on a trap, minus a penalty for each token.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import StatisticsError, correlation, fmean

from fleet.advisors.cases import Case
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.questions import Answer, ask_question, parallel_map
from fleet.advisors.records import ALL, Member, Score
from fleet.advisors.settings import Advisor

TRAP_BONUS = 0.5
PENALTY_PER_TOKEN = 0.1 / 1000
# A category has few cases, so it starts from this many at the judge's overall accuracy.
PRIOR_CASES = 6
# A judge has no weight at all until it is this many standard errors above chance.
MIN_STANDARD_ERRORS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grade:
    """An advisor's answer to one case."""

    case: Case
    answer: Answer

    @property
    def is_right(self) -> bool:
        return self.answer.choice == self.case.answer

    @property
    def reward(self) -> float:
        if not self.is_right:
            return 0.0
        return 1 + (TRAP_BONUS if self.case.trap else 0) - PENALTY_PER_TOKEN * self.answer.tokens


def grade_advisor(client: Client, cases: Sequence[Case], done: Callable[[], None]) -> list[Grade]:
    """Asks every case. A reply with no choice is wrong, and a case with no reply is left out."""
    errors: list[str] = []

    def grade(case: Case) -> Grade | None:
        try:
            return Grade(case, ask_question(client, case.question))
        except Unavailable as error:
            errors.append(str(error))
            return None
        finally:
            done()

    grades = parallel_map(grade, cases, client.advisor.parallel * len(client.replicas))
    if errors:
        log.warning("%d of %d cases got no reply from %s.", len(errors), len(cases), errors[0])
    return [each for each in grades if each]


def score_of(grades: Sequence[Grade]) -> Score:
    traps = [grade.is_right for grade in grades if grade.case.trap]
    tokens = [grade.answer.tokens for grade in grades if grade.is_right]
    return Score(
        cases=len(grades),
        accuracy=fmean(grade.is_right for grade in grades),
        chance=fmean(1 / len(grade.case.question.choices) for grade in grades),
        trap_resistance=fmean(traps) if traps else None,
        overthink=fmean(tokens) if tokens else None,
        reward=fmean(grade.reward for grade in grades),
        unreadable=sum(grade.answer.choice is None for grade in grades),
    )


def scores_of(grades: Sequence[Grade]) -> dict[str, Score]:
    """The overall score, and the score in each category."""
    categories = sorted({grade.case.category for grade in grades})
    return {ALL: score_of(grades)} | {
        name: score_of([grade for grade in grades if grade.case.category == name])
        for name in categories
    }


def reliability(score: Score, overall: Score) -> float:
    """The log-odds of a right answer minus those of a guess: an independent vote's best weight."""
    standard_error = math.sqrt(overall.chance * (1 - overall.chance) / overall.cases)
    if overall.accuracy - overall.chance <= MIN_STANDARD_ERRORS * standard_error:
        return 0.0
    skill = (_skill(overall) * overall.cases) / (overall.cases + 2)
    if score is not overall:
        skill = (_skill(score) * score.cases + skill * PRIOR_CASES) / (score.cases + PRIOR_CASES)
    right = score.chance + max(0, skill) * (1 - score.chance)
    return max(0.0, _logit(right) - _logit(score.chance))


def error_correlation(one: Sequence[Grade], other: Sequence[Grade]) -> float:
    """The correlation of two judges' errors, from 0 to 1, less what chance would give."""
    theirs = {grade.case.id: grade.is_right for grade in other}
    both = [(grade.is_right, theirs[grade.case.id]) for grade in one if grade.case.id in theirs]
    try:
        found = correlation([float(a) for a, _ in both], [float(b) for _, b in both])
    except StatisticsError:  # One of them was always right, or always wrong.
        return 0.0
    noise = 1 / math.sqrt(len(both))
    return min(1.0, max(0.0, (found - noise) / (1 - noise)))


def members_of(advisors: Sequence[Advisor], grades: Mapping[str, Sequence[Grade]]) -> list[Member]:
    """Weights the judges. Copies share one judge's weight, and one with no vote affects nobody."""
    scores = {each.name: scores_of(grades[each.name]) for each in advisors}
    alone = {
        each.name: {
            category: reliability(score, scores[each.name][ALL]) if "judge" in each.roles else 0.0
            for category, score in scores[each.name].items()
        }
        for each in advisors
    }

    def member(advisor: Advisor) -> Member:
        name = advisor.name
        panel = (other for other in alone if other != name and alone[other][ALL])
        congestion = math.fsum(error_correlation(grades[name], grades[other]) for other in panel)
        weights = {category: each / (1 + congestion) for category, each in alone[name].items()}
        return Member(name, advisor.family, advisor.model, scores[name], weights, congestion)

    return list(map(member, advisors))


def _skill(score: Score) -> float:
    """Accuracy, scaled so that guessing is 0 and no errors is 1."""
    return (score.accuracy - score.chance) / (1 - score.chance)


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
