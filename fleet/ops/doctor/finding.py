from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    detail: str
    remedy: str = ""


def verdict(check: str, good: bool, detail: str, remedy: str) -> Finding:
    return (
        Finding(check, Level.OK, detail) if good else Finding(check, Level.WARNING, detail, remedy)
    )


def failure(check: str, error: Exception, level: Level = Level.FAILED) -> Finding:
    """Every error ends with its remedy."""
    cause, _, remedy = str(error).rpartition(". ")
    return Finding(
        check, level, cause or remedy, remedy if cause else "Mend that, and run this again."
    )
