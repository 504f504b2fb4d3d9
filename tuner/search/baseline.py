"""The baseline: the config that a winner has to beat.

It is the declared one. If none is declared, or that one is banned, it is the first that works.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from random import Random

from tuner.core.config import Config, key_of, label_of
from tuner.core.failures import group_failures
from tuner.core.trial import Status, Trial
from tuner.search.memo import Memo
from tuner.space.expression import Exclusion, Rule
from tuner.space.space import Region, Space

IN_ORDER = 16
AT_RANDOM = 16
MAX_BANS_NAMED = 5


class NoBaseline(Exception):
    """No baseline works, so the search cannot start."""


class AllBanned(NoBaseline):
    """`rules` are the bans that do it. With over `MAX_BANS_NAMED`, others may be needed too."""

    def __init__(self, rules: list[str]) -> None:
        super().__init__("every config is banned.")
        self.rules = rules


class Baseline:
    """Finds a search's baseline. While it `needs_trial`, `config` is None until one has worked.

    `gated` is the baseline of an earlier gate, which has shown that it works.
    """

    def __init__(self, declared: Config | None, memo: Memo, gated: Config | None = None) -> None:
        if declared is not None and declared not in memo.allowed:
            declared = None
        self._memo = memo
        self._declared = declared is not None
        known = [gated] if gated is not None and gated in memo.allowed else []
        others = (each for each in candidates(memo.allowed) if each not in known)
        self._remaining = chain(known, others) if declared is None else iter([declared])
        self._candidates: list[Config] = []
        self._failed_at_gate: dict[str, Trial] = {}
        self.needs_trial = True

    @property
    def config(self) -> Config | None:
        first = self._first_not_refuted()
        return first if first is None or not self.needs_trial or self._memo.status(first) else None

    def refute(self, failure: Trial) -> None:
        self._failed_at_gate[key_of(failure.config)] = failure

    def next_to_try(self, budget_spent: bool) -> Config:
        first = self._first_not_refuted()
        if not self._candidates:
            raise AllBanned(_closing_bans(self._memo))
        if first is None or (budget_spent and not self._declared and not self._memo.best()):
            raise NoBaseline(self._failure_message())
        return first

    def retry_failures(self, tried_in_this_run: Callable[[str], bool]) -> None:
        """If no baseline works, reopens earlier runs' failures: their cause may have gone."""
        if self.config is None:
            for config in self._candidates:
                if (key := key_of(config)) in self._memo.settled and not tried_in_this_run(key):
                    self._memo.reopen(config)

    def _first_not_refuted(self) -> Config | None:
        for config in self._candidates:
            if self._may_work(config):
                return config
        for config in self._remaining:  # Lazily, since each may be slow to find.
            self._candidates.append(config)
            if self._may_work(config):
                return config
        return None

    def _may_work(self, config: Config) -> bool:
        alive = self._memo.status(config) in (None, Status.OK, Status.CONTENDED)
        return alive and key_of(config) not in self._failed_at_gate

    def _failure_message(self) -> str:
        settled = self._memo.settled | self._failed_at_gate
        failed = [settled[key] for key in map(key_of, self._candidates) if key in settled]
        cause = group_failures(failed)[0]
        what = f"{cause.status}: {cause.samples[0].detail.rstrip('.')}"
        if self._declared:
            config = label_of(self._candidates[0])
            return f"the baseline {config} fails ({what}). Fix it, or declare another."
        return (
            f"none of the {len(failed)} configs tried works ({what}). Fix the kernel, or put a "
            "config that works first, or make it the baseline."
        )


def candidates(space: Space) -> Iterator[Config]:
    """Yields the first configs in order, then random ones, as one bad value may fail all those."""
    found = set()
    for config in space.first(IN_ORDER):
        found.add(key_of(config))
        yield config
    rest = Region(space, lambda config: key_of(config) not in found)
    rng = Random(0)  # Not the search's seed: every box must find the same baseline.
    while len(found) < IN_ORDER + AT_RANDOM and (drawn := rest.sample(rng)) is not None:
        found.add(key_of(drawn))
        yield drawn


def _closing_bans(memo: Memo) -> list[str]:
    """A few of the bans: each closes a config that those before it leave open."""
    bans = [rule for rule in memo.allowed.rules if isinstance(rule, Exclusion)]
    rest, found = memo.space, list[str]()
    while len(found) <= MAX_BANS_NAMED and (config := next(candidates(rest), None)):
        ban = next(each for each in bans if not each.holds({**rest.shape, **config}))
        found.append(ban.where.text)
        rest = rest.restricted([ban])
    return found


def check_limits(declared: Config | None, space: Space, bans: Sequence[Rule]) -> None:
    """Raises `NoBaseline` if the device's limits exclude every config, or an unbanned baseline."""
    scope = {**space.shape, **(declared or {})}
    rule = space.broken_rule(declared) if declared else None
    if declared and rule and all(ban.holds(scope) for ban in bans):
        raise NoBaseline(
            f"the baseline {label_of(declared)} fails (static-reject: {rule.reason}). "
            "Declare another."
        )
    if not space.count_up_to(1):
        raise NoBaseline("no config is within the limits. `fleet check --tree` shows why.")
