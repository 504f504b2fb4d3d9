"""Trials are written on this machine first, and then uploaded."""

from fleet.field.base import Entry, Field
from fleet.field.embedded import EmbeddedField
from fleet.home import home_folder
from tuner.config import digest_of


class Spool:
    """Each remote field has a file of its own, so that no field is sent another's trials."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._file = (
            None
            if isinstance(field, EmbeddedField)
            else EmbeddedField(home_folder("spool") / f"{digest_of(field.name)}.sqlite")
        )

    def write(self, entry: Entry) -> None:
        (self._file or self._field).append([entry])

    def deliver(self) -> None:
        if self._file:
            self._file.deliver(self._field, self._field.name)

    def close(self) -> None:
        if self._file:
            self._file.close()
