"""The config that a winner has to beat: the declared one, or else the first that works.

A declared one that is banned gives way too.
"""

from collections.abc import Iterator, Sequence
from random import Random

from tuner.core.config import Config, key_of, label_of
from tuner.core.failures import group_failures
from tuner.core.trial import Status
from tuner.search.memo import Memo
from tuner.space.expression import Rule
from tuner.space.space import Region, Space

IN_ORDER = 16
AT_RANDOM = 16


class NoBaseline(Exception):
    """Nothing works that a winner could be compared with, so the search does not start."""


class Baseline:
    def __init__(self, declared: Config | None, memo: Memo) -> None:
        if declared is not None and declared not in memo.allowed:
            declared = None
        self._memo = memo
        self._declared = declared is not None
        self._undrawn = candidates(memo.allowed) if declared is None else iter([declared])
        self._candidates: list[Config] = []

    @property
    def config(self) -> Config | None:
        first = self._first_not_refuted()
        return first if first is not None and self._memo.status(first) else None

    def next_to_try(self, budget_spent: bool) -> Config:
        first = self._first_not_refuted()
        if first is None or (budget_spent and not self._declared and not self._memo.best()):
            raise NoBaseline(self._why())
        return first

    def forgive_build_errors(self) -> None:
        """Where nothing works, a library may have been missing that is there now."""
        if self.config is None:
            for config in self._candidates:
                if self._memo.status(config) is Status.BUILD_ERROR:
                    self._memo.reopen(config)

    def _first_not_refuted(self) -> Config | None:
        alive = (None, Status.OK, Status.CONTENDED)
        for config in self._candidates:
            if self._memo.status(config) in alive:
                return config
        for config in self._undrawn:  # One at a time, as each may take long to find.
            self._candidates.append(config)
            if self._memo.status(config) in alive:
                return config
        return None

    def _why(self) -> str:
        if not self._candidates:
            return "every config is banned. Lift a ban: `fleet bans` lists them."
        settled = self._memo.settled
        failed = [settled[key] for key in map(key_of, self._candidates) if key in settled]
        cause = group_failures(failed)[0]
        what = f"{cause.status}: {cause.samples[0].detail.rstrip('.')}"
        if self._declared:
            config = label_of(self._candidates[0])
            return f"the baseline {config} fails ({what}). Mend it, or declare another."
        return (
            f"none of the {len(failed)} configs tried works ({what}). Mend the kernel, or declare "
            "a baseline that works."
        )


def candidates(space: Space) -> Iterator[Config]:
    """The first configs in order; then a spread, as one bad value of a knob may doom all those."""
    found = set()
    for config in space.first(IN_ORDER):
        found.add(key_of(config))
        yield config
    rest = Region(space, lambda config: key_of(config) not in found)
    rng = Random(0)  # Not the search's seed: every box must come to the same baseline.
    while len(found) < IN_ORDER + AT_RANDOM and (drawn := rest.sample(rng)) is not None:
        found.add(key_of(drawn))
        yield drawn


def refuse_if_unfit(declared: Config | None, space: Space, bans: Sequence[Rule]) -> None:
    """A device's limits are rules of its space. Unlike a ban, they do not excuse the baseline."""
    scope = {**space.shape, **(declared or {})}
    rule = space.broken_rule(declared) if declared else None
    if declared and rule and all(ban.holds(scope) for ban in bans):
        raise NoBaseline(
            f"the baseline {label_of(declared)} fails (static-reject: {rule.reason}). "
            "Declare another."
        )
    if not space.count_up_to(1):
        raise NoBaseline("no config is within the limits. `fleet check --tree` shows why.")
