"""Counts of the other agents in each basin, from the field's ticks.

The field counts agents by group and slot. A group is one shape of a task on one device, so twins
share it. A slot is a small number that stands for a basin.
"""

from collections.abc import Mapping, Sequence

from fleet.field.base import Position
from fleet.field.records import Subject
from tuner.core.config import Config, Value, digest_of, key_of

# A prime, so that every knob affects the slot when there are more basins than slots.
SLOTS = 251
NO_BASIN = 0
TICK_WEIGHT = 0.4
MIN_COUNT = 0.01


def group_of(subject: Subject) -> str:
    """The subject's group. Unlike a search's key, it does not depend on the toolchain."""
    parts = subject.task, subject.kernel, subject.shape, subject.device, subject.cores
    return digest_of(*parts)[:12]


class BasinSlots:
    """Maps a task's basins to slots."""

    def __init__(self, basins: Mapping[str, Sequence[Value]]) -> None:
        self._indices = {
            name: {key_of(value): index for index, value in enumerate(values)}
            for name, values in basins.items()
        }

    def of(self, basin: Config | None) -> int:
        if basin is None:
            return NO_BASIN
        index = 0
        for name, indices in self._indices.items():
            index = index * len(indices) + indices.get(key_of(basin.get(name)), 0)
        return 1 + index % SLOTS


class ExplorerCounts:
    """The other agents in the watched groups, as a moving average over ticks (fictitious play).

    One thread may `note` while another reads.
    """

    def __init__(self) -> None:
        self._means: dict[str, dict[int, float]] = {}

    def note(self, counts: Mapping[str, Mapping[int, int]], own: Position | None) -> None:
        means = {}
        for group, now in counts.items():
            mine = own.slot if own and own.group == group else None
            others = {slot: count - (slot == mine) for slot, count in now.items()}
            before = self._means.get(group, others)
            averaged = {
                slot: TICK_WEIGHT * others.get(slot, 0) + (1 - TICK_WEIGHT) * before.get(slot, 0)
                for slot in sorted({*others, *before})
            }
            means[group] = {slot: mean for slot, mean in averaged.items() if mean > MIN_COUNT}
        self._means = means

    def by_slot(self, group: str) -> Mapping[int, float]:
        return self._means.get(group, {})

    def within(self, group: str) -> float:
        return sum(self.by_slot(group).values())
