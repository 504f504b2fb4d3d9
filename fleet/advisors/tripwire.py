"""Whether a trained model takes the old one's place. The flock is heard, but cannot say yes."""

from collections.abc import Callable, Sequence
from statistics import fmean

from fleet.advisors.flock import Panel, shares_of
from fleet.advisors.questions import Answer, side_by_side, text_of
from fleet.advisors.records import ItemOutcome, Question, Score
from fleet.advisors.scoring import Mark
from fleet.advisors.settings import Advisor

LEAST_GAIN = 0.05


def impartial(panel: Panel, student: Advisor) -> Panel:
    """Without the student; and without its family, if another has a say."""
    others = {name: each for name, each in panel.judges.items() if name != student.name}
    strangers = {
        name: (client, member)
        for name, (client, member) in others.items()
        if member.family.lower() != student.family.lower() and any(member.weights.values())
    }
    return Panel(strangers or others)


def preference(
    panel: Panel, before: Sequence[Mark], after: Sequence[Mark], done: Callable[[], None]
) -> float | None:
    """The flock's share for the new replies, shown blind and in both orders. None with no judge."""

    def share(pair: tuple[Mark, Mark]) -> list[float]:
        (old, new), shares = map(_text, (pair[0].answer, pair[1].answer)), []
        case = pair[0].case
        for letter, choices in ("A", {"A": new, "B": old}), ("B", {"A": old, "B": new}):
            asked = "\n".join(f"> {line}" for line in text_of(case.question).splitlines())
            text = f"Two advisors were asked:\n{asked}\nWhich of these replies is the better?"
            if old == new:
                shares.append(0.5)
            elif votes := panel.poll(Question(text, choices), case.category):
                shares.append(shares_of(votes).get(letter, 0))
        done()
        return shares

    if not any(any(member.weights.values()) for _, member in panel.judges.values()):
        return None
    width = min(client.advisor.parallel for client, _ in panel.judges.values())
    found = side_by_side(share, list(zip(before, after, strict=True)), width)
    return fmean(every) if (every := [each for shares in found for each in shares]) else None


def decide(before: Score, after: Score, preferred: float | None) -> tuple[ItemOutcome, str]:
    change = f"held-out accuracy went from {before.accuracy:.0%} to {after.accuracy:.0%}"
    if after.accuracy < before.accuracy and (preferred or 0) > 0.5:
        return (
            ItemOutcome.HALTED,
            f"the flock prefers the new model, but {change}: it games the judges",
        )
    change += f", and the reward from {before.reward:.2f} to {after.reward:.2f}"
    better = after.accuracy >= before.accuracy and after.reward >= before.reward + LEAST_GAIN
    return ItemOutcome.ADOPTED if better else ItemOutcome.NO_BETTER, change


def _text(answer: Answer) -> str:
    return f'It chose {answer.choice}: "{answer.reason}"' if answer.choice else "It chose nothing."
