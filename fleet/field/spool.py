"""This machine's copy of what it has written to a remote field, from which that can be refilled."""

import logging
import threading
from pathlib import Path

from fleet.clock import WALL_CLOCK, Clock
from fleet.errors import FieldError
from fleet.field.base import Document
from fleet.field.embedded import EmbeddedField
from fleet.home import home_folder, home_path
from tuner.config import digest_of
from tuner.errors import InputError

log = logging.getLogger(__name__)


def spool_path(name: str) -> Path:
    """Each field has a file of its own, so that none is sent another's trials."""
    return home_path() / "spool" / f"{digest_of(name)}.sqlite"


def open_spool(name: str, clock: Clock = WALL_CLOCK) -> EmbeddedField:
    home_folder("spool")
    return EmbeddedField(spool_path(name), clock)


class Keeper:
    """Copies documents to the spool, which it opens when the first comes."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._spool: EmbeddedField | None = None
        self._warned = False

    def keep(self, kind: str, document: Document) -> None:
        with self._lock:
            try:
                self._spool = self._spool or open_spool(self._name)
                self._spool.merge(kind, [document])
            except (FieldError, InputError) as error:
                if not self._warned:
                    log.warning("The field has the change, but no copy is kept here: %s", error)
                self._warned = True

    def close(self) -> None:
        if self._spool:
            self._spool.close()
