"""Figures in sysfs, where a file may be missing, unreadable or full of nonsense."""

from pathlib import Path


def number_in(file: Path, unit: float = 1) -> float | None:
    try:
        return unit * int(file.read_text())
    except (OSError, ValueError, OverflowError):
        return None


def first_number(folder: Path, pattern: str, unit: float = 1) -> float | None:
    numbers = (number_in(file, unit) for file in sorted(folder.glob(pattern)))
    return next((number for number in numbers if number is not None), None)
