"""Grows a small decision tree whose leaves rank configs, to lose as little speed as it can."""

import heapq
import math
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from tuner.core.activity import checkpoint
from tuner.interop.dispatch.rule import Node
from tuner.interop.dispatch.speeds import Feature
from tuner.interop.dispatch.table import Flags, Floats, Ints

MAX_LEAVES = 256
MAX_DEPTH = 14
MAX_PREFERRED = 4
BINS = 256
ROUNDS = 3
# Growth also lowers the variance of the shares, which finds splits that pay only further down.
VARIANCE_WEIGHT = 3


@dataclass(frozen=True)
class Examples:
    """Shapes to learn from: each feature's value, and each config's share of the best speed."""

    features: list[Feature]
    values: Floats
    shares: Floats
    legal: Flags
    weights: Floats


@dataclass(eq=False)
class _Branch:
    """Examples whose `feature` is in a bin up to `cut` go to the first child."""

    feature: int = 0
    cut: int = 0
    children: list["_Branch"] = field(default_factory=list)
    prefers: list[int] = field(default_factory=list)


def tree_of(examples: Examples, variables: list[str], leaf_cost: float) -> list[Node]:
    """The tree's nodes. A leaf stays only if it adds `leaf_cost` to the weighted sum of shares."""
    learner, root, rows = _Learner(examples, leaf_cost), _Branch(), np.arange(len(examples.values))
    for _ in range(ROUNDS):
        learner.grow(root, rows)
        learner.prune(root, rows)
        learner.refine(root, rows)
        learner.prune(root, rows)
    nodes: list[Node] = []
    learner.write(root, rows, variables, nodes)
    return nodes


class _Learner:
    def __init__(self, examples: Examples, leaf_cost: float) -> None:
        self._examples, self._leaf_cost = examples, leaf_cost
        self._bins = np.stack(list(map(_bins_of, examples.values.T)), axis=1)
        shares, weights = examples.shares, examples.weights[:, None]
        self._centred = (shares - shares.mean(axis=1, keepdims=True)) * weights
        self._worth = np.where(examples.legal, shares, 0) * weights

    def grow(self, root: _Branch, rows: Ints) -> None:
        """Splits the leaf that gains most, again and again."""
        queue: list[tuple[float, int, _Branch, Ints, int]] = []
        serial, leaves = count(), 0

        def visit(branch: _Branch, rows: Ints, depth: int) -> None:
            nonlocal leaves
            checkpoint()
            for child, own in self._parts(branch, rows):
                visit(child, own, depth + 1)
            leaves += not branch.children
            if not branch.children and depth < MAX_DEPTH:
                gain, branch.feature, branch.cut = self._best_split(rows)
                if gain > self._leaf_cost / 2:
                    heapq.heappush(queue, (-gain, next(serial), branch, rows, depth))

        visit(root, rows, 0)
        while queue and leaves < MAX_LEAVES:
            _, _, branch, rows, depth = heapq.heappop(queue)
            branch.children, leaves = [_Branch(), _Branch()], leaves - 1
            visit(branch, rows, depth)

    def prune(self, branch: _Branch, rows: Ints) -> float:
        """Ranks each leaf's configs, and removes the splits that do not pay. Returns the worth."""
        parts = self._parts(branch, rows)
        for (_, own), other in zip(parts, reversed(branch.children), strict=True):
            if not len(own):
                branch.feature, branch.cut, branch.children = (
                    other.feature,
                    other.cut,
                    other.children,
                )
                return self.prune(branch, rows)
        branch.prefers = self._ranking(rows)
        as_leaf = float(self._gains(branch.prefers, rows).sum()) - self._leaf_cost
        if parts and (split := sum(self.prune(*part) for part in parts)) > as_leaf:
            return split
        branch.children = []
        return as_leaf

    def refine(self, branch: _Branch, rows: Ints) -> None:
        """Moves each split to where it is best, given the subtrees below it."""
        if not (branch.children and len(rows)):
            return
        checkpoint()
        first, second = (self._outcomes(child, rows) for child in branch.children)
        gains = self._below(rows, (first - second)[:, None])[..., 0]
        feature, cut = np.unravel_index(gains.argmax(), gains.shape)
        if gains[feature, cut] > gains[branch.feature, branch.cut] + 1e-12:
            branch.feature, branch.cut = int(feature), int(cut)
        for part in self._parts(branch, rows):
            self.refine(*part)

    def write(self, branch: _Branch, rows: Ints, variables: list[str], nodes: list[Node]) -> int:
        """Appends the branch's nodes, and returns the index of the first."""
        at, parts = len(nodes), self._parts(branch, rows)
        nodes.append(Node(branch.prefers))
        if parts:
            feature = self._examples.features[branch.feature]
            low, high = (self._examples.values[own, branch.feature] for _, own in parts)
            yes, no = (self.write(*part, variables, nodes) for part in parts)
            names = [variables[each] for each in feature.variables]
            if feature.divisors:
                nodes[at] = Node([], names, 0, feature.divisors[-int(high.min())], yes, no)
            else:
                nodes[at] = Node([], names, _between(low.max(), high.min()), 0, yes, no)
        return at

    def _parts(self, branch: _Branch, rows: Ints) -> list[tuple[_Branch, Ints]]:
        if not branch.children:
            return []
        first = self._bins[rows, branch.feature] <= branch.cut
        return list(zip(branch.children, (rows[first], rows[~first]), strict=True))

    def _below(self, rows: Ints, columns: Floats) -> Floats:
        """For each feature and bin, the sum of each column over the rows up to that bin."""
        width = self._bins.shape[1]
        places = (self._bins[rows] + BINS * np.arange(width)).ravel()
        sums = [np.bincount(places, each.repeat(width), width * BINS) for each in columns.T]
        return np.stack(sums, axis=1).reshape(width, BINS, -1).cumsum(axis=1, dtype=float)

    def _best_split(self, rows: Ints) -> tuple[float, int, int]:
        sums = self._below(rows, np.c_[self._centred[rows], self._examples.weights[rows]])
        whole = sums[:, -1:]

        def worth(part: Floats) -> Floats:
            shares, weight = part[..., :-1], np.maximum(part[..., -1], 1e-12)
            return np.asarray(shares.max(-1) + VARIANCE_WEIGHT * (shares**2).sum(-1) / weight)

        gains = worth(sums) + worth(whole - sums) - worth(whole)
        # On a tie the first feature wins, which is the simplest.
        feature, cut = np.unravel_index(gains.round(12).argmax(), gains.shape)
        return float(gains[feature, cut]), int(feature), int(cut)

    def _ranking(self, rows: Ints) -> list[int]:
        """Next comes the config that loses least where it is legal and the earlier ones are not."""
        legal, ranking = self._examples.legal, list[int]()
        while len(ranking) < MAX_PREFERRED and (allowed := legal[rows]).any():
            worth = self._worth[rows]
            lost = ((worth.max(axis=1, keepdims=True) - worth) * allowed).sum(axis=0)
            served = self._examples.weights[rows] @ allowed
            losses = np.where(served > 0, lost / np.maximum(served, 1e-300), np.inf)
            ranking.append(int(losses.argmin()))
            rows = rows[~legal[rows, ranking[-1]]]
        return ranking

    def _gains(self, prefers: list[int], rows: Ints) -> Floats:
        order = np.array([*prefers, *range(self._worth.shape[1])])
        if prefers and self._examples.legal[rows, prefers[0]].all():
            return np.asarray(self._worth[rows, prefers[0]])
        return np.asarray(self._worth[rows, order[self._examples.legal[rows][:, order].argmax(1)]])

    def _outcomes(self, branch: _Branch, rows: Ints) -> Floats:
        """What each of the rows would be worth in this subtree."""
        if not (branch.children and len(rows)):
            return self._gains(branch.prefers, rows)
        first, found = self._bins[rows, branch.feature] <= branch.cut, np.empty(len(rows))
        for child, own in zip(branch.children, (first, ~first), strict=True):
            found[own] = self._outcomes(child, rows[own])
        return found


def _bins_of(values: Floats) -> Ints:
    if len(edges := np.unique(values)) > BINS:
        edges = np.unique(np.quantile(values, np.linspace(0, 1, BINS), method="higher"))
    return np.searchsorted(edges, values).astype(np.int64)


def _between(low: float, high: float) -> int:
    """A round number near the geometric mean, from `low` up to but without `high`."""
    middle = round(math.sqrt(low * high))
    for digits in range(2, 19):
        if low <= (rounded := round(middle, digits - len(str(middle)))) < high:
            return rounded
    return int(low)
