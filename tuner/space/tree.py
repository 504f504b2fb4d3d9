"""A space as a lazy tree of decisions, whose branches are open, refuted or excluded.

Each level decides a knob, and knobs that activate others come first. A long range is halved over
several levels. A branch is refuted if a rule fails for every value of the undecided knobs.
"""

import operator
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, chain
from random import Random

from tuner.core.config import Config, key_of, label_of
from tuner.space.bounds import Span, point
from tuner.space.expression import Expression, Rule
from tuner.space.space import Space
from tuner.space.values import Values

FAN_OUT = 8
# Counting stops after so many branches, which bounds its memory, or so much CPU time.
MAX_STEPS = 200_000
COUNTING_S = 3.0
# Counting recurses, so what lies deeper than this many decisions is not counted.
MAX_LEVELS = 200
# A knob that activates others is estimated from up to this many evenly spaced values.
MAX_SPREAD = 256
MAX_WAYS = 1024
MAX_REMEMBERED = 256
WIDE_ONLY = "beyond the menu, which --wide lifts"


class BranchState(StrEnum):
    OPEN = "open"
    REFUTED = "refuted"
    EXCLUDED = "excluded"
    UNCOUNTED = "uncounted"


Tally = Counter[tuple[BranchState, str]]
"""How many configs there are of each state and reason."""


@dataclass(frozen=True)
class Branch:
    """A node of the tree.

    `decided` has the active ones among the first `depth` knobs. `run` limits the next knob to a
    range of its values. `pending` has the indices of the rules that may still fail below it.
    """

    label: str
    decided: Config
    depth: int
    run: range | None = None
    pending: tuple[int, ...] = ()
    state: BranchState = BranchState.OPEN
    reason: str = ""


class Tree:
    """The decision tree of a space. `lattice` has each knob's values under `--wide`.

    It may take this `share` of `COUNTING_S` to count. `gave_up` says that it left some uncounted.
    """

    def __init__(
        self, space: Space, lattice: Mapping[str, Values] | None = None, share: float = 1
    ) -> None:
        self._space = space
        self._lattice = {**space.knobs, **(lattice or {})}
        self._activating = {name for condition in space.when.values() for name in condition.names}
        self.order = sorted(space.order, key=lambda name: name not in self._activating)
        self._depths = {name: depth for depth, name in enumerate(self.order)}
        self._last = [(rule, self._last_of(rule)) for rule in space.rules]
        self._decided_at = {name: self._last_of(rule) for name, rule in space.when.items()}
        self._conditions = [(rule, self._depths[name]) for name, rule in space.when.items()]
        self._last_ruled = max((last for _, last in self._last + self._conditions), default=-1)
        self._relevant = lru_cache(MAX_REMEMBERED)(self._knobs_that_matter)
        self._tallies: dict[object, Tally] = {}
        self._open_spans: dict[object, dict[str, Span | None]] = {}
        self._steps, self._until = 0, time.thread_time() + share * COUNTING_S
        self.gave_up = False
        self._groups = self._linked_knobs()
        self._group_sizes: dict[object, int] = {}
        self._plain_sizes = {wide: self._products(wide) for wide in (False, True)}
        self.root = self._checked(Branch("", {}, 0, None, tuple(range(len(self._last)))), since=-1)

    def children(self, branch: Branch) -> Iterator[Branch]:
        if branch.state is not BranchState.OPEN or branch.depth == len(self.order):
            return
        name, depth = self.order[branch.depth], branch.depth
        while self._is_active(name, branch) is False:
            branch = self._checked(replace(branch, depth=depth + 1), depth)
            if (is_open := branch.state is BranchState.OPEN) and branch.depth < len(self.order):
                name, depth = self.order[branch.depth], branch.depth
            else:
                yield replace(branch, label="nothing more to decide" if is_open else f"no {name}")
                return
        values, pending = self._space.knobs[name], branch.pending
        run = range(len(values)) if branch.run is None else branch.run
        if len(run) > FAN_OUT and values.rising is values:
            for half in run[: len(run) // 2], run[len(run) // 2 :]:
                label = f"{name}={values[half[0]]}..{values[half[-1]]}"
                yield self._checked(Branch(label, branch.decided, depth, half, pending), depth)
        else:
            for place in run:
                decision = {name: values[place]}
                child = Branch(
                    label_of(decision), branch.decided | decision, depth + 1, None, pending
                )
                yield self._checked(child, depth)
        yield from self._wide_only(branch)

    def tally(self, branch: Branch, level: int = 0) -> Tally:
        """Counts the configs below a branch. Past its limits, the rest is `UNCOUNTED`."""
        if branch.state is not BranchState.OPEN:
            return self._unexpanded(branch, branch.state, branch.reason)
        if branch.depth == len(self.order):
            return Counter({(BranchState.OPEN, ""): 1})
        if branch.depth > self._last_ruled:
            return self._unexpanded(branch, BranchState.OPEN, "")
        values = map(branch.decided.get, self._relevant(branch.depth, branch.pending))
        key = branch.depth, branch.run, branch.pending, repr(list(values))
        if key not in self._tallies:
            self._steps += 1
            if self._steps > MAX_STEPS or level > MAX_LEVELS or time.thread_time() > self._until:
                self.gave_up = True
                return self._unexpanded(branch, BranchState.UNCOUNTED, "")
            self._tallies[key] = self._sum(branch, level + 1)
        return self._tallies[key]

    def _knobs_that_matter(self, depth: int, pending: tuple[int, ...]) -> list[str]:
        """What is below a branch depends on these alone, so equal subtrees are counted once."""
        rules = [self._last[at][0] for at in pending]
        rules += [rule for rule, at in self._conditions if at >= depth]
        return sorted({name for rule in rules for name in rule.names})

    def _wide_only(self, branch: Branch) -> Iterator[Branch]:
        name, depth = self.order[branch.depth], branch.depth + 1
        if branch.run is None and (more := len(self._lattice[name]) - len(self._space.knobs[name])):
            label = f"{name}: {more:,} more"
            yield Branch(label, branch.decided, depth, None, (), BranchState.EXCLUDED, WIDE_ONLY)

    def _sum(self, branch: Branch, level: int) -> Tally:
        """Adds up the children. Those of a knob that no rule names are equal, so one is counted."""
        name, total = self.order[branch.depth], Counter[tuple[BranchState, str]]()
        if name not in self._relevant(branch.depth, branch.pending) and self._is_active(
            name, branch
        ):
            values = self._space.knobs[name]
            decided, times = branch.decided | {name: values[0]}, len(branch.run or values)
            below = self.tally(Branch("", decided, branch.depth + 1, None, branch.pending), level)
            total.update({key: count * times for key, count in below.items()})
            children = self._wide_only(branch)
        else:
            children = self.children(branch)
        for child in children:
            total.update(self.tally(child, level))
        return total

    def _unexpanded(self, branch: Branch, state: BranchState, reason: str) -> Tally:
        """Counts a branch without visiting it. Configs that only `--wide` adds are excluded."""
        if state is BranchState.EXCLUDED:
            above = Branch("", branch.decided, branch.depth - 1)
            listed = replace(above, run=range(len(self._space.knobs[self.order[above.depth]])))
            return Counter({(state, reason): self._size(above, True) - self._size(listed, True)})
        size = self._size(branch, wide=False)
        more = self._size(branch, wide=True) - size
        return Counter({(state, reason): size, (BranchState.EXCLUDED, WIDE_ONLY): more})

    def _size(self, branch: Branch, wide: bool) -> int:
        """The number of configs below a branch, ignoring the rules."""
        depth, size = branch.depth, self._plain_sizes[wide][branch.depth]
        if branch.run is not None and size != (rest := self._plain_sizes[wide][depth + 1]):
            size = len(branch.run) * rest
        for group in self._groups:
            if names := [name for name in group if self._depths[name] >= depth]:
                run = branch.run if names[0] == self.order[depth] else None
                deciding = (name for name in group if name in self._activating)
                decided = {
                    name: branch.decided[name] for name in deciding if name in branch.decided
                }
                if (key := (names[0], run, wide, repr(decided))) not in self._group_sizes:
                    self._group_sizes[key] = self._group_size(names, decided, run, wide)
                size *= self._group_sizes[key]
        return size

    def _group_size(self, names: list[str], decided: Config, run: range | None, wide: bool) -> int:
        """Decides the knobs in turn, and merges the ways that no later condition tells apart."""
        space, ways = self._space, [(decided, Fraction(1))]
        conditions = ((at, space.when[name]) for at, name in enumerate(names) if name in space.when)
        last_use = {name: at for at, condition in conditions for name in condition.names}
        for at, name in enumerate(names):
            values = self._lattice[name] if wide and run is None else space.knobs[name]
            places, run = range(len(values)) if run is None else run, None
            most = MAX_SPREAD if name in self._activating else 1
            spread = places[:: -(-len(places) // most)]
            merged: dict[str, tuple[Config, Fraction]] = {}
            for config, count in ways:
                below = [config]
                if name not in space.when or space.when[name].holds({**space.shape, **config}):
                    below = [config | {name: values[place]} for place in spread]
                    count *= Fraction(len(places), len(spread))
                for each in below:
                    kept = {k: value for k, value in each.items() if last_use.get(k, -1) > at}
                    key = key_of(kept)
                    merged[key] = kept, count + (merged[key][1] if key in merged else 0)
            ways = list(merged.values())
            if len(ways) > MAX_WAYS:  # Some stand for all.
                some = Random(0).sample(ways, MAX_WAYS)
                scale = Fraction(sum(count for _, count in ways), sum(count for _, count in some))
                ways = [(config, count * scale) for config, count in some]
        return int(sum(count for _, count in ways))

    def _linked_knobs(self) -> list[list[str]]:
        """The groups of knobs that conditions link, each in order."""
        groups: list[set[str]] = []
        for name, condition in self._space.when.items():
            linked = {name, *(condition.names & self._depths.keys())}
            touched = [group for group in groups if group & linked]
            groups = [*(group for group in groups if not group & linked), linked.union(*touched)]
        return [sorted(group, key=self._depths.__getitem__) for group in groups]

    def _products(self, wide: bool) -> list[int]:
        """For each depth, the combinations of the later knobs that are in no group."""
        knobs, linked = self._lattice if wide else self._space.knobs, set(chain(*self._groups))
        lengths = (1 if name in linked else len(knobs[name]) for name in reversed(self.order))
        return list(accumulate(lengths, operator.mul, initial=1))[::-1]

    def _checked(self, branch: Branch, since: int) -> Branch:
        """Checks the rules that level `since` bears on. One that is sure to hold is dropped."""
        scope, spans = {**self._space.shape, **branch.decided}, None
        checks_all, pending = since < 0 or self.order[since] in self._activating, []
        about = branch.label, branch.decided, branch.depth, branch.run
        for at in branch.pending:
            rule, last = self._last[at]
            if last < branch.depth:
                holds: bool | None = rule.holds(scope, inactive=True)
            elif checks_all or self.order[since] in rule.names:
                spans = spans or self._spans(branch)
                holds = rule.truth(spans)
                if holds and not isinstance(rule, Expression):
                    holds = None
            else:
                holds = None
            if holds is None:
                pending.append(at)
            elif not holds:
                return Branch(*about, (), BranchState.REFUTED, rule.reason)
        return Branch(*about, tuple(pending))

    def _spans(self, branch: Branch) -> dict[str, Span | None]:
        key = branch.depth, branch.run, repr(list(map(branch.decided.get, self._activating)))
        if key not in self._open_spans:
            if len(self._open_spans) >= MAX_REMEMBERED:
                self._open_spans.clear()
            self._open_spans[key] = self._undecided_spans(branch)
        return self._open_spans[key] | {name: point(each) for name, each in branch.decided.items()}

    def _undecided_spans(self, branch: Branch) -> dict[str, Span | None]:
        spans: dict[str, Span | None] = {k: point(size) for k, size in self._space.shape.items()}
        for name in self.order[branch.depth :]:
            if (rising := self._space.knobs[name].rising) and self._is_active(name, branch):
                run = (branch.run if name == self.order[branch.depth] else None) or (0, -1)
                spans[name] = rising.span(run[0], run[-1])
        return spans

    def _is_active(self, name: str, branch: Branch) -> bool | None:
        """Whether the knob is active, or None while that depends on an undecided knob."""
        if (condition := self._space.when.get(name)) is None:
            return True
        if self._decided_at[name] >= branch.depth:
            return None
        return condition.holds({**self._space.shape, **branch.decided})

    def _last_of(self, rule: Rule) -> int:
        return max((self._depths[name] for name in rule.names if name in self._depths), default=-1)
