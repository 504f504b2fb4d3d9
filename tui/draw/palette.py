"""The colours of each style name, for dark, light and colourless terminals."""

from dataclasses import dataclass
from functools import cache

from rich.style import Style

SERIES = 8


@dataclass(frozen=True, eq=False)
class Palette:
    background: str
    panel: str
    text: str
    accent: str
    styles: dict[str, str]


def _palette(
    background: str, panel: str, text: str, colours: str, heats: str, inks: str, series: str
) -> Palette:
    accent, muted, edge, good, warn, bad, chosen, failed = colours.split()
    styles = {
        "accent": accent,
        "muted": muted,
        "edge": edge,
        "good": good,
        "warn": warn,
        "bad": bad,
        "chosen": f"on {chosen}",
        "bar": f"on {panel}",
        "tab": f"bold {background} on {accent}",
        "alarm": f"bold {background} on {bad}",
        "failed": f"{text} on {failed}",
        "banned": f"{muted} on {panel}",
        "explorer": f"bold {warn}",
        "here": f"bold {background} on {text}",
    }
    styles |= {f"heat{at}": f"{text} on {each}" for at, each in enumerate(heats.split())}
    styles |= {f"ink{at}": each for at, each in enumerate(inks.split())}
    styles |= {f"series{at}": each for at, each in enumerate(series.split())}
    return Palette(background, panel, text, accent, styles)


DARK = _palette(
    "#14171f",
    "#1f2430",
    "#dde1ea",
    "#6cb6ff #8891a5 #3a4256 #6fd394 #f5c25b #ff7b7b #263450 #57262f",
    "#1d2538 #1f3450 #1d4860 #185d66 #17735f #1f8a4c",
    "#3b4a6e #3a6294 #3487b0 #2fa7ad #3fc49b #6fe38a",
    "#6fd394 #6cb6ff #e08ae6 #f5c25b #5fd7d7 #ff8f70 #b3a6ff #c3d96b",
)
LIGHT = _palette(
    "#fbfaf7",
    "#ebe9e2",
    "#20242e",
    "#0b62c4 #636b7c #c2c5cc #157a3c #9a5b00 #c42b2b #d9e7fa #f6cfcf",
    "#eceef6 #d9e5f5 #bfe0ee #a5e0dc #8bdcb4 #63d184",
    "#b4bbd6 #8fb0dc #58a9cc #2da5a0 #1f9c64 #12822f",
    "#157a3c #0b62c4 #a132a8 #9a5b00 #087f8c #c4451c #5b49c9 #5f7300",
)
PLAIN = Palette(
    "default",
    "default",
    "default",
    "default",
    dict.fromkeys(DARK.styles, "none")
    | dict.fromkeys(["chosen", "tab", "alarm", "here"], "reverse")
    | dict.fromkeys(["warn", "bad", "explorer"], "bold")
    | dict.fromkeys(["edge", "muted"], "dim"),
)
_COMMON = {"title": "bold", "dim": "muted"}


@cache
def style_of(palette: Palette, names: str) -> Style:
    """Combines style names. Later names override earlier ones."""
    words = (_COMMON.get(name, name) for name in names.split())
    own = (Style.parse(palette.styles.get(word, word)) for word in words)
    return sum(own, Style(color=palette.text, bgcolor=palette.background))
