"""Which basin a job works in: the second half of an agent's best response."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet.agent.explorers import BasinSlots, ExplorerCounts
from fleet.agent.scheduler import PRESENT, Assignment
from fleet.field.base import Position
from fleet.field.records import Decision
from fleet.policy import best_response as policy
from tuner.core.config import Config, key_of
from tuner.strategies.steered import Prospect

RUNNERS_UP = 2


class Pilot:
    """A search's `Compass`. `arenas` has that of each search that it hears, by the search's key."""

    def __init__(self, assignment: Assignment, crowds: ExplorerCounts) -> None:
        self.assignment = assignment
        self.knobs = list(assignment.work.submission.basins)
        self.arenas: Mapping[str, str] = {}
        self._crowds = crowds
        self._slots = BasinSlots(assignment.work.submission.basins)
        self._here: int | None = None
        self._likeness: Mapping[str, float] = {}
        self._reasons: dict[str, list[Decision]] = {}

    def has_twins(self) -> bool:
        return self._crowds.within(self.assignment.work.arena) > PRESENT

    def choose(
        self, prospects: Sequence[Prospect], likeness: Mapping[str, float], restart: bool
    ) -> int:
        self._likeness = likeness
        choices = self._weigh(prospects, restart)
        best = policy.best_response(choices)
        chosen = choices.pop(best)
        # What it would have liked best comes first, as that is what a person asks about.
        choices.sort(key=lambda choice: -choice.value)
        self._reasons[key_of(chosen.basin)] = [chosen, *choices[:RUNNERS_UP]]
        self._here = self._slots.of(chosen.basin)
        return best

    def forget_reasons(self) -> None:
        self._reasons.clear()

    def reasons(self, basin: Config | None) -> list[Decision]:
        """A baseline, a migrant, a gate or a strategy with the whole space had no other basin."""
        if (here := self._reasons.get(key_of(basin))) is None:
            (only,) = self._weigh([Prospect(basin or {})], restart=False)
            here = [replace(only, basin=basin, switching=0.0)]
        return [*here, *filter(None, [self.assignment.next_best])]

    def spot(self, basin: Config | None) -> Position:
        return Position(self.assignment.work.arena, self._slots.of(basin))

    def _weigh(self, prospects: Sequence[Prospect], restart: bool) -> list[Decision]:
        work, crowds = self.assignment.work, self._crowds
        weights = {
            arena: policy.MAX_LIKENESS * self._likeness.get(search, 0)
            for search, arena in self.arenas.items()
        } | {work.arena: 1.0}
        # A forecast loses nothing by moving: that cost only keeps a crowd from moving as one.
        company = min(1, sum(weight * crowds.within(arena) for arena, weight in weights.items()))
        move = policy.MOVE_RESTART if restart else policy.MOVE_BASIN * company

        def option(prospect: Prospect) -> policy.Option:
            slot = self._slots.of(prospect.basin)
            return policy.Option(
                work.subject.task,
                work.shape,
                prospect.basin,
                self.assignment.value * prospect.promise,
                crowd=sum(weight * crowds.at(arena, slot) for arena, weight in weights.items()),
                twins=crowds.within(work.arena),
                move=0 if self._here in (None, slot) else move,
                banned=prospect.banned,
                urgency=self.assignment.urgency,
            )

        return policy.weigh(list(map(option, prospects)))
