"""Where the others are, as the ticks tell it."""

from collections.abc import Mapping, Sequence

from fleet.field.base import Position
from fleet.field.records import Subject
from tuner.core.config import Config, Value, digest_of, key_of

# A prime, so that every knob counts where there are more basins than slots, and some must share.
SLOTS = 251
NO_BASIN = 0
WEIGHT_OF_A_TICK = 0.4
FORGOTTEN = 0.01


def arena_of(subject: Subject) -> str:
    """Unlike a search's key, it is known before the toolchain has been asked."""
    return digest_of(subject.task, subject.kernel, subject.shape, subject.device, subject.cores)[
        :12
    ]


class BasinSlots:
    def __init__(self, basins: Mapping[str, Sequence[Value]]) -> None:
        self._places = {
            name: {key_of(value): place for place, value in enumerate(values)}
            for name, values in basins.items()
        }

    def of(self, basin: Config | None) -> int:
        if basin is None:
            return NO_BASIN
        index = 0
        for name, places in self._places.items():
            index = index * len(places) + places.get(key_of(basin.get(name)), 0)
        return 1 + index % SLOTS


class ExplorerCounts:
    """The other explorers of the watched arenas, averaged over recent ticks: fictitious play.

    One thread may `note` while another reads.
    """

    def __init__(self) -> None:
        self._means: dict[str, dict[int, float]] = {}

    def note(self, counts: Mapping[str, Mapping[int, int]], own: Position | None) -> None:
        means = {}
        for arena, now in counts.items():
            mine = own.slot if own and own.group == arena else None
            others = {slot: count - (slot == mine) for slot, count in now.items()}
            before = self._means.get(arena, others)
            averaged = {
                slot: WEIGHT_OF_A_TICK * others.get(slot, 0)
                + (1 - WEIGHT_OF_A_TICK) * before.get(slot, 0)
                for slot in sorted({*others, *before})
            }
            means[arena] = {slot: mean for slot, mean in averaged.items() if mean > FORGOTTEN}
        self._means = means

    def by_slot(self, arena: str) -> Mapping[int, float]:
        return self._means.get(arena, {})

    def within(self, arena: str) -> float:
        return sum(self.by_slot(arena).values())
