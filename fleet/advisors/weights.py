"""A judge's weight = its reliability / (1 + its congestion), from its marks alone. All is pure."""

import math
from collections.abc import Mapping, Sequence
from statistics import StatisticsError, correlation

from fleet.advisors.records import ALL, Member, Score
from fleet.advisors.scoring import Mark, scores_of
from fleet.advisors.settings import Advisor

# A category has few cases, so it starts from so many at the judge's overall accuracy.
PRIOR_CASES = 6
# A judge has no weight at all until it is so many standard errors above chance.
ERRORS_ABOVE_CHANCE = 2


def reliability(score: Score, overall: Score) -> float:
    """The log-odds of being right, over those of a guess: the best weight of a lone vote."""
    doubt = math.sqrt(overall.chance * (1 - overall.chance) / overall.cases)
    if overall.accuracy - overall.chance <= ERRORS_ABOVE_CHANCE * doubt:
        return 0.0
    skill = (_skill(overall) * overall.cases) / (overall.cases + 2)
    if score is not overall:
        skill = (_skill(score) * score.cases + skill * PRIOR_CASES) / (score.cases + PRIOR_CASES)
    right = score.chance + max(0, skill) * (1 - score.chance)
    return max(0.0, _logit(right) - _logit(score.chance))


def likeness(one: Sequence[Mark], other: Sequence[Mark]) -> float:
    """The correlation of two judges' errors, less what chance gives on so few cases. 0 to 1."""
    theirs = {mark.case.id: mark.is_right for mark in other}
    both = [(mark.is_right, theirs[mark.case.id]) for mark in one if mark.case.id in theirs]
    try:
        found = correlation([float(a) for a, _ in both], [float(b) for _, b in both])
    except StatisticsError:  # One of them made no error, or nothing else.
        return 0.0
    noise = 1 / math.sqrt(len(both))
    return min(1.0, max(0.0, (found - noise) / (1 - noise)))


def members_of(advisors: Sequence[Advisor], marks: Mapping[str, Sequence[Mark]]) -> list[Member]:
    """Copies of a judge share one judge's weight. One that has no vote crowds nobody."""
    scores = {each.name: scores_of(marks[each.name]) for each in advisors}
    alone = {
        each.name: {
            category: reliability(score, scores[each.name][ALL]) * ("judge" in each.roles)
            for category, score in scores[each.name].items()
        }
        for each in advisors
    }

    def member(advisor: Advisor) -> Member:
        name = advisor.name
        panel = (other for other in alone if other != name and alone[other][ALL])
        congestion = math.fsum(likeness(marks[name], marks[other]) for other in panel)
        weights = {category: each / (1 + congestion) for category, each in alone[name].items()}
        return Member(name, advisor.family, advisor.model, scores[name], weights, congestion)

    return list(map(member, advisors))


def _skill(score: Score) -> float:
    """0 for guessing, and 1 for no error."""
    return (score.accuracy - score.chance) / (1 - score.chance)


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
