"""Records of bans and of suggested bans."""

from dataclasses import dataclass
from typing import ClassVar

from fleet.field.records.bounds import Date
from tuner.core.config import Shape


@dataclass(frozen=True)
class BanText:
    """A ban as a person writes it. `shape` may give only some of the sizes."""

    where: str
    task: str
    reason: str
    device: str | None = None
    shape: Shape | None = None


@dataclass(frozen=True)
class BanChange:
    """One entry in a ban's history."""

    text: BanText
    lifted: bool
    author: str
    at: Date


@dataclass(frozen=True)
class Ban:
    """A ban with its whole history. Stored by its id, and never deleted."""

    KIND: ClassVar[str] = "ban"

    id: str
    changes: list[BanChange]

    def __post_init__(self) -> None:
        if not self.changes:
            raise ValueError("a ban begins with a change")

    @property
    def text(self) -> BanText:
        return self.changes[-1].text

    @property
    def lifted(self) -> bool:
        return self.changes[-1].lifted


@dataclass(frozen=True)
class DismissedHint:
    """Whether a person has dismissed a suggested ban. Stored by the region that it would close."""

    KIND: ClassVar[str] = "dismissal"

    region: str
    dismissed: bool
    author: str
