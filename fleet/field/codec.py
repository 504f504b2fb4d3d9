"""Records as bytes: the msgpack array [format, kind, fields], checked on reading."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, ClassVar, Protocol, TypeVar

import msgpack
from pydantic import TypeAdapter

from fleet.field.base import Documents, Trials

FORMAT = 1
PAGE = 500

log = logging.getLogger(__name__)


class Record(Protocol):
    KIND: ClassVar[str]


R = TypeVar("R", bound=Record)


def encode(record: Record) -> bytes:
    packed = msgpack.packb(
        [FORMAT, record.KIND, record], default=_members, unicode_errors="replace"
    )
    return bytes(packed)


def decode(kind: type[R], body: bytes) -> R | None:
    """The record; or None, with a warning, so that one bad record never hides the rest."""
    try:
        version, name, fields = msgpack.unpackb(body)
        if version > FORMAT:
            _warn_once(f"Skipping {kind.KIND} records of a newer Fleet. Upgrade this one.")
            return None
        if name == kind.KIND:
            record: R = _adapter(kind).validate_python(fields)
            return record
    except (ValueError, TypeError, msgpack.UnpackException):
        pass
    _warn_once(f"Skipping a corrupt {kind.KIND} record in the field.")
    return None


def decode_all(kind: type[R], bodies: Iterable[bytes]) -> list[R]:
    return [record for body in bodies if (record := decode(kind, body)) is not None]


def store(field: Documents, id: str, record: Record, over: int | None = None) -> bool:
    return field.put(record.KIND, id, encode(record), over)


def fetch(field: Documents, kind: type[R], id: str) -> R | None:
    document = field.get(kind.KIND, id)
    return decode(kind, document.body) if document else None


def amend(field: Documents, kind: type[R], id: str, change: Callable[[R | None], R]) -> R:
    """Stores the change of the record, made anew if someone else has changed that meanwhile."""
    while True:
        document = field.get(kind.KIND, id)
        now = decode(kind, document.body) if document else None
        changed = change(now)
        if changed == now or store(field, id, changed, document.revision if document else 0):
            return changed


def fetch_all(field: Documents, kind: type[R]) -> list[R]:
    """Oldest revision first."""
    return decode_all(kind, (document.body for document in field.documents(kind.KIND)))


def read_log(field: Trials, search: str, cursor: int = 0) -> Iterator[list[bytes]]:
    """A search's trials from the cursor on, a page at a time."""
    while page := field.read(search, cursor, PAGE):
        cursor += len(page)
        yield page


def _members(record: Any) -> dict[str, Any]:
    """Unlike `asdict` it copies nothing: msgpack comes back for the records within."""
    return {member.name: getattr(record, member.name) for member in dataclasses.fields(record)}


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
