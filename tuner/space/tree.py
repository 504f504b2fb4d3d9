"""A space as a lazy tree of decisions, whose branches are open, refuted or excluded.

Each level decides a knob, and knobs that activate others come first. A long range is halved over
several levels. A branch is refuted if a rule fails for every value of the undecided knobs.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from tuner.core.config import Config, label_of
from tuner.space.bounds import Span, point
from tuner.space.expression import Rule
from tuner.space.space import Space
from tuner.space.values import Values

FAN_OUT = 8
MAX_STEPS = 300_000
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
    range of its values.
    """

    label: str
    decided: Config
    depth: int
    run: range | None = None
    state: BranchState = BranchState.OPEN
    reason: str = ""


class Tree:
    """The decision tree of a space. `lattice` has each knob's values under `--wide`."""

    def __init__(self, space: Space, lattice: Mapping[str, Values] | None = None) -> None:
        self._space = space
        self._lattice = {**space.knobs, **(lattice or {})}
        self._activating = {name for condition in space.when.values() for name in condition.names}
        self.order = sorted(space.order, key=lambda name: name not in self._activating)
        self._depths = {name: depth for depth, name in enumerate(self.order)}
        self._last = [(rule, self._last_of(rule)) for rule in space.rules]
        conditions = [(rule, self._depths[name]) for name, rule in space.when.items()]
        # What is below a level depends on these knobs alone, so equal subtrees are counted once.
        self._relevant = [
            sorted({n for rule, last in self._last + conditions if last >= at for n in rule.names})
            for at in range(len(self.order) + 1)
        ]
        self._tallies: dict[object, Tally] = {}
        self._steps = 0
        self.root = self._checked(Branch("", {}, 0), since=-1)

    def children(self, branch: Branch) -> Iterator[Branch]:
        if branch.state is not BranchState.OPEN or branch.depth == len(self.order):
            return
        name, depth = self.order[branch.depth], branch.depth
        if self._is_active(name, branch) is False:
            onward = self._checked(replace(branch, depth=depth + 1), depth)
            whole = onward.state is not BranchState.OPEN or onward.depth == len(self.order)
            label = "nothing more to decide" if onward.state is BranchState.OPEN else f"no {name}"
            yield from [replace(onward, label=label)] if whole else self.children(onward)
            return
        values = self._space.knobs[name]
        run = range(len(values)) if branch.run is None else branch.run
        if len(run) > FAN_OUT and values.rising is values:
            for half in run[: len(run) // 2], run[len(run) // 2 :]:
                label = f"{name}={values[half[0]]}..{values[half[-1]]}"
                yield self._checked(replace(branch, label=label, run=half), depth)
        else:
            for place in run:
                decision = {name: values[place]}
                child = Branch(label_of(decision), branch.decided | decision, depth + 1)
                yield self._checked(child, depth)
        yield from self._wide_only(branch)

    def tally(self, branch: Branch) -> Tally:
        """Counts the configs below a branch. After `MAX_STEPS` steps, the rest is `UNCOUNTED`."""
        if branch.state is not BranchState.OPEN:
            return self._unexpanded(branch, branch.state, branch.reason)
        if branch.depth == len(self.order):
            return Counter({(BranchState.OPEN, ""): 1})
        values = map(branch.decided.get, self._relevant[branch.depth])
        key = branch.depth, branch.run, repr(list(values))
        if key not in self._tallies:
            self._steps += 1
            if self._steps > MAX_STEPS:
                return self._unexpanded(branch, BranchState.UNCOUNTED, "")
            self._tallies[key] = self._sum(branch)
        return self._tallies[key]

    def _wide_only(self, branch: Branch) -> Iterator[Branch]:
        name, depth = self.order[branch.depth], branch.depth + 1
        if branch.run is None and (more := len(self._lattice[name]) - len(self._space.knobs[name])):
            label = f"{name}: {more:,} more"
            yield Branch(label, branch.decided, depth, None, BranchState.EXCLUDED, WIDE_ONLY)

    def _sum(self, branch: Branch) -> Tally:
        """Adds up the children. Those of a knob that no rule names are equal, so one is counted."""
        name, total = self.order[branch.depth], Counter[tuple[BranchState, str]]()
        free = name not in self._relevant[branch.depth] and self._is_active(name, branch)
        if free and branch.run is None and len(values := self._space.knobs[name]) > FAN_OUT:
            below = self.tally(Branch("", branch.decided | {name: values[0]}, branch.depth + 1))
            total.update({key: count * len(values) for key, count in below.items()})
            children = self._wide_only(branch)
        else:
            children = self.children(branch)
        for child in children:
            total.update(self.tally(child))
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
        decided, depth = branch.decided, branch.depth
        if depth == len(self.order):
            return 1
        name = self.order[depth]
        if not self._is_active(name, branch):
            return self._size(Branch("", decided, depth + 1), wide)
        values = self._lattice[name] if wide and branch.run is None else self._space.knobs[name]
        places = range(len(values)) if branch.run is None else branch.run
        # A knob that activates others is estimated from up to 256 evenly spaced values.
        spread = places[:: math.ceil(len(places) / 256)] if name in self._activating else places[:1]
        below = (Branch("", decided | {name: values[at]}, depth + 1) for at in spread)
        return sum(self._size(each, wide) for each in below) * len(places) // len(spread)

    def _checked(self, branch: Branch, since: int) -> Branch:
        """The branch, marked as refuted if it breaks a rule still open at level `since`."""
        scope, spans = {**self._space.shape, **branch.decided}, None
        for rule, last in self._last:
            if last < since:
                continue
            if last < branch.depth:
                broken = not rule.holds(scope, inactive=True)
            else:
                spans = spans or self._spans(branch)
                broken = rule.truth(spans) is False
            if broken:
                return replace(branch, state=BranchState.REFUTED, reason=rule.reason)
        return branch

    def _spans(self, branch: Branch) -> dict[str, Span | None]:
        known = {**self._space.shape, **branch.decided}
        spans: dict[str, Span | None] = {name: point(value) for name, value in known.items()}
        for name in self.order[branch.depth :]:
            if (rising := self._space.knobs[name].rising) and self._is_active(name, branch):
                run = (branch.run if name == self.order[branch.depth] else None) or (0, -1)
                spans[name] = rising.span(run[0], run[-1])
        return spans

    def _is_active(self, name: str, branch: Branch) -> bool | None:
        """Whether the knob is active, or None while that depends on an undecided knob."""
        if (condition := self._space.when.get(name)) is None:
            return True
        if self._last_of(condition) >= branch.depth:
            return None
        return condition.holds({**self._space.shape, **branch.decided})

    def _last_of(self, rule: Rule) -> int:
        return max((self._depths[name] for name in rule.names if name in self._depths), default=-1)
