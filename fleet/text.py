"""Figures and foreign text, as they are shown to people."""

import time


def printable(text: str, keep: str = "") -> str:
    """Names and compiler output come from other machines, and must not drive this terminal."""
    return "".join(c if c.isprintable() or c in keep else " " if c.isspace() else "?" for c in text)


def time_text(time_ms: float | None) -> str:
    if time_ms is None:
        return "-"
    units = (999.5, 1e-3, "s"), (0.9995, 1, "ms"), (0.9995e-3, 1e3, "µs"), (0, 1e6, "ns")
    value, unit = next((time_ms * scale, unit) for least, scale, unit in units if time_ms >= least)
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def date_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('x') else 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
