"""Monte Carlo tree search with upper confidence bounds, for any problem of successive choices."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

Path = tuple[Hashable, ...]
"""The actions that lead from the root to a state."""


@dataclass(slots=True)
class Node:
    visits: int = 0
    total: float = 0.0
    best: float = -math.inf
    children: dict[Hashable, "Node"] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return self.total / self.visits


class Uct:
    """A search tree. `actions` returns the actions of a state, and none for a final state.

    `worth` is the Q in the score Q + c * sqrt(2 ln N / n).
    """

    def __init__(
        self,
        actions: Callable[[Path], Sequence[Hashable]],
        rng: Random,
        worth: Callable[[Node], float] = lambda node: node.mean,
    ) -> None:
        self._actions = actions
        self._rng = rng
        self._worth = worth
        self.root = Node()

    def search(self, reward: Callable[[Path], float], rounds: int, c: float) -> Path:
        """Plays `rounds` rounds, and returns the known path of greatest worth."""
        for _ in range(rounds):
            path = self.select(c)
            self.back_up(path, reward(self.roll_out(path)))
        path, node = (), self.root
        while node.children:
            action = self._best(node, list(node.children), c=0)
            path, node = (*path, action), node.children[action]
        return path

    def select(self, c: float) -> Path:
        """Descends by score to a state with an untried action, and expands one of those."""
        path: Path = ()
        node = self.root
        while actions := self._actions(path):
            if untried := [action for action in actions if action not in node.children]:
                return (*path, self._rng.choice(untried))
            action = self._best(node, actions, c)
            path, node = (*path, action), node.children[action]
        return path

    def roll_out(self, path: Path) -> Path:
        while actions := self._actions(path):
            path = (*path, self._rng.choice(actions))
        return path

    def back_up(self, path: Path, reward: float) -> None:
        if math.isnan(reward):
            return
        nodes = [self.root]
        for action in path:
            nodes.append(nodes[-1].children.setdefault(action, Node()))
        for node in nodes:
            node.visits += 1
            node.total += reward
            node.best = max(node.best, reward)

    def node_at(self, path: Path) -> Node:
        node = self.root
        for action in path:
            node = node.children.get(action) or Node()
        return node

    def graphviz(self, label: Callable[[Path], str]) -> str:
        """The tree in the DOT language. Below a state that was visited once, nothing is drawn."""

        def lines(path: Path, node: Node, name: str) -> Iterator[str]:
            figures = f"best {node.best:.3f}, mean {node.mean:.3f}\n" if node.visits else ""
            text = f"{label(path)}\n{figures}visits {node.visits}"
            quoted = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            bold = ", penwidth=3" if node.best == self.root.best else ""
            yield f'  {name} [label="{quoted}"{bold}];'
            for index, (action, child) in enumerate(node.children.items()):
                if node.visits > 1:
                    yield f"  {name} -> {name}_{index};"
                    yield from lines((*path, action), child, f"{name}_{index}")

        head = ["digraph tree {", "  rankdir=LR;", "  node [shape=box];"]
        return "\n".join([*head, *lines((), self.root, "n"), "}"])

    def _best(self, node: Node, actions: Sequence[Hashable], c: float) -> Hashable:
        def score(child: Node) -> float:
            return self._worth(child) + c * math.sqrt(2 * math.log(node.visits) / child.visits)

        scores = [score(node.children[action]) for action in actions]
        top = max(scores)
        return self._rng.choice([a for a, s in zip(actions, scores, strict=True) if s == top])
