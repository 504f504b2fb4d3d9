"""The errors that stop work. None of them counts against a config."""

from collections.abc import Iterable

NEWER_FLEET = "was written by a newer Fleet. Upgrade this one."


class InputError(Exception):
    """A user's input is wrong. The message has the place, the cause and the remedy."""


class DeviceError(Exception):
    """The toolchain or the device fails on a config that is known to be good."""


class TuningError(Exception):
    """A search has run, or tried to, and has no winner."""


class Halted(Exception):
    """The caller asked to stop the current work."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or else all of them."""
    from difflib import get_close_matches  # Imported late, so that a look-up starts quickly.

    by_lower = {option.lower(): option for option in known}
    if close := get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "None is defined."
