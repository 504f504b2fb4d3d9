"""A whole field as one file: gzip over a stream of msgpack arrays.

    ["fleet-dump", format]
    ["document", kind, id, revision, body]     any number
    ["trials", search, [body, ...]]            any number, in each log's order
    ["end"]

Bodies are copied as they are, so records that this Fleet cannot read survive too.
"""

import gzip
import hashlib
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgpack

from fleet.field.base import Document, Entry, Field
from fleet.field.codec import decode, limit_of, read_log
from fleet.field.records import Bundle, Deletion, Listing, Submission, TrialRecord
from fleet.field.sqlite import EmbeddedField
from fleet.field.transfer import Transferred, merge_into
from tuner.core.activity import counting, doing
from tuner.core.config import key_of
from tuner.core.errors import NEWER_FLEET, InputError
from tuner.core.home import home_folder

MARK = "fleet-dump"
FORMAT = 1
BATCH_BYTES = 2**20


def dump(field: Field, file: IO[bytes]) -> Transferred:
    """Writes the field. Documents go first, so the file has every trial that a summary counts."""
    trials = 0
    with gzip.GzipFile("", "wb", 3, file, mtime=0) as stream:
        stream.write(msgpack.packb([MARK, FORMAT]))
        tasks = sorted(field.revisions(Submission.KIND))
        for kind in sorted(field.kinds(), key=lambda kind: kind == Bundle.KIND):
            batches = [[id] for id in field.revisions(kind)] if kind == Bundle.KIND else [None]
            for each in (document for ids in batches for document in field.documents(kind, ids)):
                stream.write(msgpack.packb(["document", kind, each.id, each.revision, each.body]))
        for search in counting("Writing searches", field.searches()):
            for page in read_log(field, search):
                stream.write(msgpack.packb(["trials", search, page]))
                trials += len(page)
        stream.write(msgpack.packb(["end"]))
    return Transferred(tasks, trials)


def restore(path: Path, field: Field) -> Transferred:
    """Adds a dump to the field, but only once the whole file has been read."""
    with (
        tempfile.TemporaryDirectory(dir=home_folder("scratch")) as folder,
        closing(EmbeddedField(Path(folder) / "dump.sqlite")) as staged,
    ):
        _stage(path, staged)
        _undelete(staged, field)
        moved, present = merge_into(staged, field), field.revisions(Submission.KIND)
        # So that no spool brings those tasks back into a field that is rebuilt from this dump.
        deleted = [each for each in staged.documents(Deletion.KIND) if each.id not in present]
        field.merge(Deletion.KIND, deleted)
        return moved


def _stage(path: Path, staged: EmbeddedField) -> None:
    """It writes in batches, since each write waits for the disk."""
    documents, entries, size_bytes = defaultdict[str, list[Document]](list), list[Entry](), 0

    def write() -> None:
        while documents:
            staged.merge(*documents.popitem())
        staged.append(entries)
        entries.clear()

    with doing("Reading the dump's trials") as activity:
        for item in _items(path):
            match item:
                case ["document", str(kind), str(id), int(revision), bytes(body)] if (
                    0 < revision < 2**53
                ):
                    documents[kind].append(Document(id, revision, body))
                    size_bytes += len(body)
                case ["trials", str(search), list(page)] if all(type(b) is bytes for b in page):
                    entries += [_entry(search, body) for body in page]
                    size_bytes += sum(map(len, page))
                    activity.done += len(page)
                case _:
                    raise _damaged(path, "it holds something unknown")
            if size_bytes > BATCH_BYTES:
                write()
                size_bytes = 0
        write()


def _items(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) as stream:
            items = msgpack.Unpacker(stream, max_buffer_size=2 * limit_of(Bundle.KIND))
            match next(items, None):
                case [str(mark), int(version)] if mark == MARK:
                    if version > FORMAT:
                        raise InputError(f"{path}: {NEWER_FLEET}")
                case _:
                    raise gzip.BadGzipFile
            for item in items:
                if item == ["end"]:
                    stream.read(1)  # Makes gzip verify its checksum.
                    return
                yield item
    except gzip.BadGzipFile:
        raise InputError(
            f"{path}: is not a valid file from `fleet dump`. Nothing was restored."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except EOFError:
        pass
    except (ValueError, zlib.error, msgpack.UnpackException):
        raise _damaged(path, "its data is corrupt") from None
    raise _damaged(path, "it is cut off")


def _damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path}: is damaged: {how}. Nothing was restored. Copy it again.")


def _entry(search: str, body: bytes) -> Entry:
    if record := decode(TrialRecord, body):
        return Entry(record.id, search, key_of(record.trial.config), body)
    return Entry(hashlib.sha256(body).hexdigest(), search, "", body)


def _undelete(staged: Field, field: Field) -> None:
    """Raises the revisions of restored tasks above their deletions, so that they come back."""
    submitted = staged.revisions(Submission.KIND)
    for task, deleted in field.revisions(Deletion.KIND).items():
        if submitted.get(task, deleted + 1) <= deleted:
            for kind, ids in (Submission.KIND, [task]), (f"{Listing.KIND}:{task}", None):
                found = staged.documents(kind, ids)
                staged.merge(kind, [replace(each, revision=deleted + 1) for each in found])
