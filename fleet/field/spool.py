"""Spools: local copies of what this machine wrote to a remote field, which can refill it.

Each box has its own file, so that an agent that is stopped in the middle of a write blocks no
other. One more file, the commands' spool, has what people's commands wrote.
"""

import fcntl
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

from fleet.core.clock import WALL_CLOCK, Clock
from fleet.core.errors import FieldDamaged, FieldError
from fleet.field.base import Document
from fleet.field.sqlite import EmbeddedField
from tuner.core.config import digest_of
from tuner.core.errors import InputError
from tuner.core.home import home_folder, home_path

log = logging.getLogger(__name__)


def spool_path(field: str, box: str | None = None) -> Path:
    """The spool of a box, or the commands' spool. Each field has its own, so none are mixed."""
    stem = digest_of(field) + ("" if box is None else f"_{digest_of(box)[:12]}")
    return home_path() / "spool" / f"{stem}.sqlite"


def open_spool(path: Path, clock: Clock = WALL_CLOCK) -> EmbeddedField:
    home_folder("spool")
    try:
        return EmbeddedField(path, clock)
    except FieldDamaged:
        aside = f"{path}.damaged-{time.time():.0f}"
        for suffix in "", "-wal", "-shm":
            if (part := Path(f"{path}{suffix}")).exists():
                part.rename(aside + suffix)
        log.warning("A spool was damaged, and is now %s. Starting a new one.", aside)
        return EmbeddedField(path, clock)


def lock_spool(path: Path) -> IO[bytes] | None:
    """Locks a spool until the returned file is closed. None if it is locked already."""
    try:
        file = path.with_suffix(".attended").open("ab")
    except OSError:
        return None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        return None
    return file


def idle_spools(field: str, but: Path | None = None) -> Iterator[EmbeddedField]:
    """The unlocked spools: that of the commands, then those of boxes that have no agent now."""
    commands = spool_path(field)
    for path in sorted(commands.parent.glob(f"{commands.stem}*.sqlite")):
        if path != but and (lock := lock_spool(path)):
            with lock, closing(open_spool(path)) as spool:
                yield spool


class SpoolWriter:
    """Copies documents to the commands' spool, which it opens on first use."""

    def __init__(self, field: str) -> None:
        self._path = spool_path(field)
        self._lock = threading.Lock()
        self._spool: EmbeddedField | None = None
        self._warned = False

    def keep(self, kind: str, document: Document) -> None:
        with self._lock:
            try:
                self._spool = self._spool or open_spool(self._path)
                self._spool.merge(kind, [document])
            except (FieldError, InputError) as error:
                if not self._warned:
                    log.warning("The field has the change, but no copy is kept here: %s", error)
                self._warned = True

    def close(self) -> None:
        if self._spool:
            self._spool.close()
