"""Small pictures in a line. Each reads without its colour."""

from collections.abc import Sequence

from tui.draw.lines import Line, Span
from tuner.core.config import Config, label_of

_BLOCKS = "▁▂▃▄▅▆▇█"
_SHADES = "░▒▓"
MIN_BAR = 4
FOREIGN_SHOWN = 0.25

_STATES = {
    "searching": ("●", "good"),
    "gating": ("◆", "accent"),
    "idle": ("○", "muted"),
    "waiting": ("○", "muted"),
    "standing down": ("▼", "warn"),
    "paused": ("‖", "warn"),
    "lost": ("✗", "bad"),
    "done": ("✓", "accent"),
    "cancelled": ("-", "muted"),
    "faster": ("▲", "good"),
    "tied": ("=", "warn"),
    "ok": ("✓", "good"),
    "contended": ("~", "warn"),
    "in force": ("●", "bad"),
    "stale": ("~", "warn"),
    "lifted": ("○", "muted"),
}

Reading = tuple[float, float] | None
"""The busy share of a device, and the foreign part of that."""


def state(word: str) -> Span:
    mark, style = _STATES.get(word, ("✗", "bad"))
    return Span(f"{mark} {word}", style)


def model(device: str) -> str:
    """Without its maker, where room is short."""
    return device.removeprefix("NVIDIA ").removeprefix("AMD ")


def initials(names: Sequence[str]) -> list[str]:
    """Such as `bsx` for `block_size_x`, if those tell them apart."""
    short = ["".join(word[:1] for word in n.split("_")) if "_" in n else n for n in names]
    return short if len(set(short)) == len(names) else list(names)


def knobs(config: Config, room: int) -> str:
    if len(whole := label_of(config)) <= room:
        return whole
    return label_of(dict(zip(initials(list(config)), config.values(), strict=True)))


def progress(done: int, total: int, width: int) -> Line:
    filled = min(width, width * done // max(1, total))
    count = f"{done:,}/{total:,}"
    bar = [Span("━" * filled, "good"), Span("─" * (width - filled), "edge"), Span(" ")]
    return [*bar, Span(count)] if width >= MIN_BAR else [Span(count)]


def bar(share: float, width: int, style: str) -> Span:
    whole, half = divmod(round(2 * width * min(1, max(0, share))) or int(share > 0), 2)
    return Span(("━" * whole + "╸" * half).ljust(width), style)


def sparkline(readings: Sequence[Reading], width: int) -> Line:
    """Our load is solid, by its height. Foreign load is hatched, by its density."""

    def mark(reading: Reading) -> Span:
        if reading is None:
            return Span(" ")
        busy, foreign = reading
        if foreign >= FOREIGN_SHOWN:
            return Span(_SHADES[min(2, int(4 * foreign) - 1)], "warn")
        return Span(_BLOCKS[min(7, int(8 * busy))], "good")

    return [Span(" " * (width - len(readings))), *map(mark, readings[-width:])]
