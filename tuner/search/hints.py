"""Suggests bans: regions in which every tried config has failed. Slowness is never a reason."""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from tuner.core.config import Value, literal_of
from tuner.core.trial import Trial

MIN_FAILURES = 5
MAX_HINTS = 3
MAX_KNOBS_PAIRED = 16
MAX_CUTS = 12
# The greatest chance of giving any hint when failures are random.
RISK = 0.01


@dataclass(frozen=True)
class Hint:
    """A suggested ban. `failed` trials meet the rule `where`. All failed, most by `cause`."""

    where: str
    failed: int
    cause: str


def hints_from(trials: Sequence[Trial]) -> list[Hint]:
    """Up to 3 hints, widest first, then simplest. Each explains failures that no other does."""
    failed = sum(1 << at for at, trial in enumerate(trials) if trial.rejection)
    if not MIN_FAILURES <= failed.bit_count() < len(trials):
        return []
    regions = list(_regions(trials))
    all_failed = [(where, met) for where, met in regions if not met & ~failed]
    hints: list[Hint] = []
    while all_failed and len(hints) < MAX_HINTS:
        where, met = max(all_failed, key=lambda region: (region[1] & failed).bit_count())
        new, left = (met & failed).bit_count(), len(trials) - sum(hint.failed for hint in hints)
        # The chance that this many trials, drawn at random from those left, all failed.
        chance = math.comb(failed.bit_count(), new) / math.comb(max(left, failed.bit_count()), new)
        if new < MIN_FAILURES or chance * len({met for _, met in regions}) > RISK:
            break
        inside = (trial.rejection for at, trial in enumerate(trials) if met >> at & 1)
        causes = Counter(f"{each.status}: {each.cause}" for each in inside if each)
        hints.append(Hint(where, met.bit_count(), causes.most_common(1)[0][0]))
        failed &= ~met
    return hints


def _regions(trials: Sequence[Trial]) -> Iterator[tuple[str, int]]:
    """Yields conditions on one knob, on two, and on their product, which limits often bound."""
    names = dict.fromkeys(name for trial in trials for name in trial.config)
    columns = {name: [trial.config.get(name) for trial in trials] for name in names}
    columns = {name: column for name, column in columns.items() if len(set(column) - {None}) > 1}
    single = {name: _conditions(name, column) for name, column in columns.items()}
    for conditions in single.values():
        yield from conditions.items()
    pairs = list(combinations(list(columns)[:MAX_KNOBS_PAIRED], 2))
    for one, other in pairs:
        for (first, a), (second, b) in product(single[one].items(), single[other].items()):
            if (a & b).bit_count() >= MIN_FAILURES:
                yield f"{first} and {second}", a & b
    for one, other in pairs:
        both = list(zip(columns[one], columns[other], strict=True))
        sizes = [(a, b) for a, b in both if type(a) is int and type(b) is int and min(a, b) > 0]
        if len(sizes) == len(trials):
            products = [a * b for a, b in sizes]
            working = [size for size, trial in zip(products, trials, strict=True) if trial.cost]
            if least := min((size for size in products if size > max(working)), default=None):
                met = sum(1 << at for at, size in enumerate(products) if size >= least)
                yield f"{one} * {other} >= {least}", met


def _conditions(name: str, column: Sequence[Value | None]) -> dict[str, int]:
    """Maps each condition on one knob to a bit mask of the trials that meet it."""
    having: dict[Value, int] = {}
    for at, value in enumerate(column):
        if value is not None:
            having[value] = having.get(value, 0) | 1 << at
    ordered = len(having) > 2 and not any(isinstance(value, str | bool) for value in having)
    values = sorted(having)[:: math.ceil(len(having) / MAX_CUTS)] if ordered else list(having)
    conditions = {}
    for sign, meets in ((">=", operator.ge), ("<=", operator.le)) if ordered else ():
        for value in values:
            masks = (mask for other, mask in having.items() if meets(other, value))
            conditions[f"{name} {sign} {value!r}"] = sum(masks)
    for value in values[:MAX_CUTS]:
        conditions[f"{name} == {literal_of(value)}"] = having[value]
    return conditions
