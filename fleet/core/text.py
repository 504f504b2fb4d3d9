"""Formats numbers, dates and untrusted text for people."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tuner.backends.base import Device
from tuner.core.objective import ENERGY, POWER, TIME, WALL
from tuner.core.trial import Trial, Winner

if TYPE_CHECKING:  # `fleet --help` imports this file, and must not wait for pydantic.
    from tuner.task.roofline import Roof

MAX_GAIN = 1e5
# A terminal's colours and cursor movements, its links and titles, and its character sets.
_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|\(B)")
_JOULES = (1, "J"), (1e3, "mJ"), (1e6, "µJ"), (1e9, "nJ")


def printable(text: str, keep: str = "") -> str:
    """Replaces control characters, so that text from other machines cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else " " if c.isspace() else "?" for c in text)


def for_file(text: str, keep: str = "\n") -> str:
    """Text for a file that people read: `printable`, and with no trace of a terminal's colours."""
    return text if text.isprintable() else printable(_ESCAPES.sub("", text), keep)


def time_text(time_ms: float | None) -> str:
    if time_ms is None:
        return "-"
    units = (999.5, 1e-3, "s"), (0.9995, 1, "ms"), (0.9995e-3, 1e3, "µs"), (0, 1e6, "ns")
    value, unit = next((time_ms * scale, unit) for least, scale, unit in units if time_ms >= least)
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def figure_text(name: str, value: float | None) -> str:
    if value is None or name in (TIME, WALL):
        return time_text(value)
    if name == ENERGY and value > 0:
        scale, unit = next((each for each in _JOULES if value * each[0] >= 0.9995), _JOULES[-1])
        return f"{value * scale:,.{0 if value * scale >= 99.95 else 2}f} {unit}"
    number = f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{number} {'W' if name == POWER else printable(name)}"


def value_text(result: Trial | Winner) -> str:
    """The result's time, or whichever other figure it was tuned for."""
    return figure_text(result.figure, result.value)


def gain_text(ratio: float) -> str:
    """A speed-up, or "n/a" for the huge ratio of a figure that reaches or crosses zero."""
    return f"{ratio:.2f}x" if ratio < MAX_GAIN else "n/a"


def count_text(mean: float | None) -> str:
    return "-" if mean is None else f"{mean:,.0f}"


def share_text(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def interval_text(interval: tuple[float, float] | None) -> str:
    return "{:.2f}-{:.2f}".format(*interval) if interval and interval[1] < MAX_GAIN else ""


def measure_text(trial: Trial) -> str:
    """All the figures of a measured trial, and how they were taken."""
    if WALL in trial.figures and trial.launches == trial.samples:
        how = f"the median of {counted(trial.samples, 'run')}"
    elif trial.objective:
        how = f"over {time_text(trial.figures.get(WALL))} of launches"
    else:
        how = f"the least of {counted(trial.samples, 'sample')}, {trial.launches} launches in all"
        how += f"; drift {trial.drift:.2f}"
    others = ", ".join(
        ("time " if name == TIME else "") + figure_text(name, value)
        for name, value in trial.figures.items()
        if name not in (trial.figure, WALL)
    )
    return f"{value_text(trial)}, {how}" + (f"; {others}" if others else "")


def suspect_text(roof: "Roof | None") -> str:
    """A warning if the result beats its roofline bound."""
    if roof is None or not roof.suspect:
        return ""
    return (
        f"suspect: it beats the {roof.by} bound of {time_text(roof.bound_ms)}, so the kernel skips "
        "work, or the task's flops and bytes or `fleet peaks` are wrong"
    )


def heading(results: Iterable[Trial | Winner]) -> str:
    """The title of a column of these results' values."""
    return "Figure" if any(each.figure not in (TIME, WALL) for each in results) else "Time"


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def size_text(device: Device) -> str:
    memory = f"{device.memory_bytes / 2**30:.0f} GiB"
    if device.on_host:
        return counted(device.size, "core")
    return f"{counted(device.size, 'compute unit')}, {memory}" if device.size else memory


def date_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith(('x', 'ch')) else 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def names_text(names: Sequence[str], width: int = 50) -> str:
    """The names, or if they are too long for a title, the first and a count of the others."""
    text = ", ".join(names)
    return text if len(text) <= width or not names[1:] else f"{names[0]} and {len(names) - 1} more"
