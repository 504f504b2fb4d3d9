"""State symbols, bars, sparklines and short labels. Each is readable without colour."""

import math
from collections.abc import Sequence
from functools import lru_cache

from fleet.core.text import gain_text
from tui.draw.lines import Line, Span
from tuner.core.config import Config, label_of

_BLOCKS = "▁▂▃▄▅▆▇█"
RISING = "▁▂▃▅▆▇"
"""The marks of a map's six levels, whose styles are `ink0` to `ink5`."""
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

LoadSample = tuple[float, float] | None
"""The busy share of a device, and the share that other programs cause."""


def state(word: str) -> Span:
    mark, style = _STATES.get(word, ("✗", "bad"))
    return Span(f"{mark} {word}", style)


def gain_range(gains: Sequence[float]) -> str:
    """The least and the greatest speed-up, as `1.54x to 2.74x`, or one if they read the same."""
    return " to ".join(dict.fromkeys(map(gain_text, [min(gains), max(gains)]))) if gains else ""


def short_device(device: str) -> str:
    """The device's name without its vendor."""
    return device.removeprefix("NVIDIA ").removeprefix("AMD ").removeprefix("Intel ")


@lru_cache(maxsize=64)
def initials(names: tuple[str, ...]) -> list[str]:
    """Abbreviates names, as `bsx` for `block_size_x`, if the abbreviations are distinct."""
    short = ["".join(word[:1] for word in n.split("_")) if "_" in n else n for n in names]
    return short if len(set(short)) == len(names) else list(names)


def knobs(config: Config, room: float = math.inf) -> str:
    """Abbreviated if it must be. It leaves out empty knobs, as a sweep's inactive ones are."""
    config = {name: value for name, value in config.items() if value != ""}
    if room and len(whole := label_of(config)) <= room:
        return whole
    return label_of(dict(zip(initials(tuple(config)), config.values(), strict=True)))


def progress(done: int, total: int, width: int, fraction: float | None = None) -> Line:
    """A bar and a count. With `fraction`, the bar shows that, and a percentage comes first."""
    filled = min(width, width * done // max(1, total))
    count = f"{done:,}/{total:,}"
    if fraction is not None:
        filled, count = int(width * fraction), f"{int(100 * fraction)}% {count}"
    bar = [Span("━" * filled, "good"), Span("─" * (width - filled), "edge"), Span(" ")]
    return [*bar, Span(count)] if width >= MIN_BAR else [Span(count)]


def bar(share: float, width: int, style: str) -> Span:
    whole, half = divmod(round(2 * width * min(1, max(0, share))) or int(share > 0), 2)
    return Span(("━" * whole + "╸" * half).ljust(width), style)


def sparkline(samples: Sequence[LoadSample], width: int) -> Line:
    """Draws the agent's load as solid bars, and other programs' load as hatching."""

    def mark(sample: LoadSample) -> Span:
        if sample is None:
            return Span(" ")
        busy, foreign = sample
        if foreign >= FOREIGN_SHOWN:
            return Span(_SHADES[min(2, int(4 * foreign) - 1)], "warn")
        return Span(_BLOCKS[min(7, int(8 * busy))], "good")

    return [Span(" " * (width - len(samples))), *map(mark, samples[-width:])]
