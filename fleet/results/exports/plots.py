"""The report's plots, as SVG that takes its colours from the page."""

import html
import math
from collections.abc import Callable, Iterator, Sequence

from fleet.core.text import for_file

WIDTH, HEIGHT, KNOB_WIDTH, KNOB_HEIGHT = 720, 240, 236, 150
LEFT, RIGHT, TOP, BOTTOM = 62, 10, 10, 34
MAX_LABELS = 8
MAX_DOTS = 2000

Label = Callable[[float], str]


class _Axes:
    """A plot's axes. `x` runs from 0 to 1, and `y` is logarithmic if all values are positive."""

    def __init__(self, values: Sequence[float], width: int, height: int) -> None:
        self.width, self.height = width, height
        self._logarithmic = min(values) > 0
        self._low, self._high = self._scaled(min(values)), self._scaled(max(values))
        margin = (self._high - self._low) / 20 or 0.05
        self._low, self._high = self._low - margin, self._high + margin

    def x(self, share: float) -> float:
        return round(LEFT + share * (self.width - LEFT - RIGHT), 1)

    def y(self, value: float) -> float:
        share = (self._scaled(value) - self._low) / (self._high - self._low)
        return round(self.height - BOTTOM - share * (self.height - TOP - BOTTOM), 1)

    def svg(self, title: str, label: Label, ticks: int, marks: Sequence[str]) -> str:
        grid = []
        for step in range(ticks):
            at = self._low + (self._high - self._low) * (0.05 + 0.9 * step / (ticks - 1))
            y = self.y(value := math.exp(at) if self._logarithmic else at)
            grid.append(f'<path class="grid" d="M{LEFT} {y}H{self.width - RIGHT}"/>')
            grid.append(_text(LEFT - 6, y + 4, label(value), "end"))
        name = _text(self.x(0.5), self.height - 3, title)
        return (
            f'<svg viewBox="0 0 {self.width} {self.height}" width="{self.width}" role="img" '
            f'aria-label="{escape(title)}">{"".join([*grid, name, *marks])}</svg>'
        )

    def under(self, share: float, text: str) -> str:
        return _text(self.x(share), self.height - BOTTOM + 14, text)

    def dot(self, share: float, value: float, kind: str = "", tip: str = "") -> str:
        place = f'cx="{self.x(share)}" cy="{self.y(value)}" r="{4 if kind else 2.5}"'
        return f'<circle class="{kind}" {place}>{tip and f"<title>{escape(tip)}</title>"}</circle>'

    def _scaled(self, value: float) -> float:
        return math.log(value) if self._logarithmic else value


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def escape(text: str) -> str:
    return html.escape(for_file(text))


def thinned(count: int) -> range:
    return range(0, count, math.ceil(count / MAX_DOTS) or 1)


def progress_plot(
    values: Sequence[float | None],
    tips: Sequence[str],
    winner: int | None,
    better: Callable[[float, float], float],
    label: Label,
) -> str:
    """Plots the trials in order, and the best so far. A value of None is a failure."""
    axes = _Axes([each for each in values if each is not None], WIDTH, HEIGHT)

    def share(at: int) -> float:
        return (at + 0.5) / len(values)

    def marks() -> Iterator[str]:
        best, path = None, ""
        for at, value in enumerate(values):
            if value is not None and (best is None or better(best, value) != best):
                x, y = axes.x(share(at)), axes.y(best := value)
                path += f"H{x}V{y}" if path else f"M{x} {y}"
        yield f'<path class="best" d="{path}H{axes.x(1)}"/>'
        for at in thinned(len(values)):
            if (value := values[at]) is None:
                yield f'<path class="failed" d="M{axes.x(share(at))} {HEIGHT - BOTTOM}v-6"/>'
            else:
                yield axes.dot(share(at), value, tip=tips[at])
        if winner is not None and (value := values[winner]) is not None:
            yield axes.dot(share(winner), value, "winner", tips[winner])
        for at in sorted({round(step * (len(values) - 1) / 4) for step in range(5)}):
            yield axes.under(share(at), str(at + 1))

    return axes.svg("configs tried", label, 5, list(marks()))


def knob_plot(
    name: str,
    groups: Sequence[tuple[str, Sequence[float]]],
    winner: tuple[str, float],
    label: Label,
) -> str:
    """A column of trials for each value of a knob."""
    every = [value for _, values in groups for value in values]
    axes, marks = _Axes([*every, winner[1]], KNOB_WIDTH, KNOB_HEIGHT), []
    step = math.ceil(len(groups) / MAX_LABELS)
    room = max(3, 26 * step // len(groups))
    for at, (text, values) in enumerate(groups):
        share = (at + 0.5) / len(groups)
        marks += [axes.dot(share, value) for value in values]
        if text == winner[0]:
            marks.append(axes.dot(share, winner[1], "winner"))
        short = text if len(text) <= room + 1 else f"{text[:room]}…"
        if at % step == 0:
            marks.append(axes.under(share, short))
    return axes.svg(name, label, 3, marks)
