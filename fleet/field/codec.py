"""Encodes, stores and caches records. Each is the msgpack array [format, kind, members]."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import itemgetter
from typing import Any, ClassVar, Literal, Protocol, TypeVar

import msgpack
from pydantic import ConfigDict, TypeAdapter, ValidationError

from fleet.field.base import Documents, Field, Readable
from fleet.field.unknown_members import members_of, with_unknown
from tuner.core.errors import InputError
from tuner.task.files import MAX_BYTES as MAX_FILES_BYTES

FORMAT = 1
PAGE = 500
MAX_RECORD_BYTES = 16 * 2**20
# These are read in bulk, and keeping their unknown members would only take time.
_NEVER_CHANGED = "trial", "presence"

log = logging.getLogger(__name__)


class Record(Protocol):
    KIND: ClassVar[str]


R = TypeVar("R", bound=Record)


def encode(record: Record) -> bytes:
    packed = msgpack.packb(
        [FORMAT, record.KIND, record], default=members_of, unicode_errors="replace"
    )
    if len(packed) > (most := limit_of(record.KIND)):
        raise InputError(
            f"a {record.KIND} record would take {len(packed) / 2**20:,.0f} MiB, and the limit is "
            f"{most >> 20}. Use fewer shapes, or shorter names and values."
        )
    return bytes(packed)


def limit_of(kind: str) -> int:
    return MAX_RECORD_BYTES + (MAX_FILES_BYTES if kind == "bundle" else 0)


def decode(kind: type[R], body: bytes) -> R | None:
    """Checks and returns the record. A bad one gives None and a warning, and hides no others."""
    if len(body) > limit_of(kind.KIND):
        warn_once(f"Skipping a {kind.KIND} record of over {limit_of(kind.KIND) >> 20} MiB.")
        return None
    try:
        version, name, fields = msgpack.unpackb(body)
        if version > FORMAT:
            warn_once(f"Skipping {kind.KIND} records of a newer Fleet. Upgrade this one.")
            return None
        if name == kind.KIND:
            record: R = _validated(kind, fields)
            return record
    except (ValueError, TypeError, RecursionError, msgpack.UnpackException):
        pass
    warn_once(f"Skipping a {kind.KIND} record that is corrupt, or in an unknown format.")
    return None


def decode_all(kind: type[R], bodies: Iterable[bytes]) -> list[R]:
    return [record for body in bodies if (record := decode(kind, body)) is not None]


def store(field: Documents, id: str, record: Record, over: int | None = None) -> bool:
    return bool(field.put(record.KIND, id, encode(record), over))


def fetch(field: Readable, kind: type[R], id: str, under: str | None = None) -> R | None:
    """`under` is the kind that it is stored under, if that is not the record's own."""
    document = field.get(under or kind.KIND, id)
    return decode(kind, document.body) if document else None


def amend(
    field: Documents,
    kind: type[R],
    id: str,
    change: Callable[[R | None], R],
    under: str | None = None,
) -> R:
    """Stores `change(record)`, and tries again if someone else has changed the record meanwhile."""
    while True:
        document = field.get(under or kind.KIND, id)
        now = decode(kind, document.body) if document else None
        changed, over = change(now), document.revision if document else 0
        if changed == now or field.put(under or kind.KIND, id, encode(changed), over):
            return changed


def fetch_all(field: Readable, kind: type[R]) -> list[R]:
    """All records of a kind, oldest revision first."""
    return decode_all(kind, (document.body for document in field.documents(kind.KIND)))


def read_log(field: Field, search: str, cursor: int = 0) -> Iterator[list[bytes]]:
    """A search's trials from the cursor on, a page at a time."""
    while page := field.read(search, cursor, PAGE):
        cursor += len(page)
        yield page
        if len(page) < PAGE:
            return


def _validated(kind: type[Record], fields: object) -> Any:
    if kind.KIND in _NEVER_CHANGED:
        return _adapter(kind, "ignore").validate_python([fields])[0]
    try:
        return _adapter(kind, "forbid").validate_python([fields])[0]
    except ValidationError:
        return with_unknown(_adapter(kind, "ignore").validate_python([fields])[0], fields)


@cache
def _adapter(kind: type, extra: Literal["ignore", "forbid"]) -> TypeAdapter[Any]:
    """A validator for a list of the kind. Pydantic refuses a config for a bare dataclass."""
    config = ConfigDict(allow_inf_nan=False, extra=extra)
    return TypeAdapter(list[kind], config=config)  # type: ignore[valid-type]


@cache
def warn_once(message: str) -> None:
    log.warning(message)


class RecordCache:
    """Reads only the records that have changed. An unchanged one is the same object as before."""

    def __init__(self, field: Documents) -> None:
        self._field = field
        self._records: dict[str, dict[str, tuple[int, Any]]] = {}
        self._checked: set[str] | None = None

    @contextmanager
    def at_one_moment(self) -> Iterator[None]:
        """Within this context, the field is asked for each kind only once."""
        outer = self._checked
        self._checked = set() if outer is None else outer
        try:
            yield
        finally:
            self._checked = outer

    def all(self, kind: type[R]) -> list[R]:
        """All records of a kind, oldest revision first."""
        cached = self._records.get(kind.KIND, {})
        if kind.KIND not in (self._checked or ()):
            listed = self._field.revisions(kind.KIND)
            cached = {id: each for id, each in cached.items() if listed.get(id) == each[0]}
            if changed := listed.keys() - cached.keys():
                for each in self._field.documents(kind.KIND, changed):
                    cached[each.id] = each.revision, decode(kind, each.body)
            self._records[kind.KIND] = cached
        if self._checked is not None:
            self._checked.add(kind.KIND)
        return [record for _, record in sorted(cached.values(), key=itemgetter(0)) if record]
