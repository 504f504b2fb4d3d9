"""Puts a search's offers of basins to the policy, and keeps the answers for the status screens."""

from collections.abc import Mapping
from dataclasses import replace

from fleet.agent.explorers import BasinSlots
from fleet.agent.scheduler import PRESENT, Assignment, Work
from fleet.agent.services import Services
from fleet.field.base import Position
from fleet.field.records import Decision
from fleet.policy.base import Crowding, PolicyChoice
from tuner.core.config import Config, key_of
from tuner.strategies.offers import BasinOffer, BasinOption

RUNNERS_UP = 2


class BasinChooser:
    """The basin choices of one job. `peer_groups` maps each peer search's key to its group."""

    def __init__(self, services: Services, work: Work) -> None:
        self.peer_groups: Mapping[str, str] = {}
        self._policy = services.policy
        self._explorers = services.heartbeat.explorers
        self._group = work.group
        self._slots = BasinSlots(work.submission.basins)
        self._current_slot: int | None = None
        self._likeness: Mapping[str, float] = {}
        self._decisions: dict[str, list[Decision]] = {}

    def has_twins(self) -> bool:
        return self._explorers.within(self._group) > PRESENT

    def position(self, basin: Config | None) -> Position:
        return Position(self._group, self._slots.of(basin))

    def begin_batch(self) -> None:
        self._decisions.clear()

    def choose(self, assignment: Assignment, offer: BasinOffer) -> BasinOption:
        choice = self._ask_policy(assignment, offer)
        option = offer.options[choice.index]
        # People ask why the most valuable basin was passed over, so that one is listed first.
        runners_up = sorted(choice.passed_over, key=lambda each: -each.value)[:RUNNERS_UP]
        self._decisions[key_of(option.basin)] = [choice.chosen, *runners_up]
        self._current_slot, self._likeness = self._slots.of(option.basin), offer.likeness
        return option

    def explain(self, assignment: Assignment, basin: Config | None) -> list[Decision]:
        """The terms of the basin, then of its runners-up, then of the best other search."""
        if (decisions := self._decisions.get(key_of(basin))) is None:
            # No basin was chosen, as for a baseline, a peer's winner or the gate.
            only = BasinOffer([BasinOption(basin or {})], self._likeness)
            chosen = self._ask_policy(assignment, only).chosen
            decisions = [replace(chosen, basin=basin, switching=0.0)]
        return [*decisions, assignment.next_best] if assignment.next_best else decisions

    def _ask_policy(self, assignment: Assignment, offer: BasinOffer) -> PolicyChoice:
        # Searches that differ only in their toolchain share a group, whose agents count once.
        keys = {group: key for key, group in self.peer_groups.items() if group != self._group}
        crowding = Crowding(
            [self._slots.of(option.basin) for option in offer.options],
            self._current_slot,
            twins=self._explorers.by_slot(self._group),
            peers={key: self._explorers.by_slot(group) for group, key in keys.items()},
        )
        return self._policy.choose_basin(assignment.decision, offer, crowding)
