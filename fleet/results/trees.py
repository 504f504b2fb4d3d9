"""Trees of a task's space."""

from collections.abc import Iterable
from random import Random

from tuner.core.trial import Status, Trial
from tuner.space.space import Space
from tuner.strategies.base import result_of
from tuner.strategies.mcts import Mcts


def graphviz(space: Space, trials: Iterable[Trial], title: str = "all configs") -> str:
    """The tree that `mcts` holds after these trials, whichever strategy proposed them."""
    search = Mcts(space, Random(0), Mcts.Settings())
    for trial in trials:
        if trial.status is not Status.CONTENDED:
            search.tell(result_of(trial))
    return search.graphviz(title)
