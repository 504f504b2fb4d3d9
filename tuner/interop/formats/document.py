"""Reads another tuner's JSON file, which may be gzipped or cut off, and checks its members."""

import gzip
import io
import json
import os
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from tuner.core.activity import doing
from tuner.core.errors import InputError, suggestion
from tuner.task.parse import decode

MAX_BYTES = 2**30
CHUNK_BYTES = 2**20
# Deflate's highest compression ratio.
MAX_RATIO = 1032
# A record's own braces may lie between the cut and the end of the last whole record.
MAX_INNER_BRACES = 64
TRITON_SUFFIX = ".autotune.json"
READ_FORMATS = "Fleet reads Kernel Tuner caches, sweeps, and T4, KTT and CLBlast results."
_GZIP = b"\x1f\x8b"
_LONGEST_TOKEN = len("-Infinity")


def read_text(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise _too_large(path)
            data = b"".join(_bounded(iter(partial(file.read, CHUNK_BYTES), b""), path))
        if data.startswith(_GZIP):
            if len(data) * MAX_RATIO > MAX_BYTES:  # Measured first, so that a bomb takes no memory.
                deque(_bounded(_inflated(data), path), maxlen=0)
            data = b"".join(_inflated(data))
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: its gzip data is damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    return decode(data, path, whole=False)


def start_of(path: str) -> str:
    """The ASCII characters at the start of a regular file, to tell its format by."""
    with suppress(OSError, EOFError, zlib.error):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                packed = file.peek(2).startswith(_GZIP)
                start = (gzip.GzipFile(fileobj=file) if packed else file).read(4096)
            return start.replace(b"\0", b"").decode("ascii", "ignore").lstrip()
    return ""


def _inflated(data: bytes) -> Iterator[bytes]:
    """Decompresses gzip data. If the data is cut off, yields the part that is there."""
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file, suppress(EOFError):
        while part := file.read1(CHUNK_BYTES):
            yield part


def _bounded(parts: Iterable[bytes], path: str) -> Iterator[bytes]:
    total = 0
    for part in parts:
        if (total := total + len(part)) > MAX_BYTES:
            raise _too_large(path)
        yield part


def _too_large(path: str) -> InputError:
    return InputError(f"{path}: is over {MAX_BYTES / 2**30:g} GiB when unpacked. Split it.")


@doing("Reading JSON")
def _loads(text: str) -> Any:
    """With a hook in Python, signals and other threads get their turn during a long parse."""
    return json.loads(text, object_hook=lambda members: members)


def parse(text: str, path: str) -> tuple[Any, bool]:
    """The document, and whether it is complete. One that is cut off keeps its complete records."""
    try:
        return _loads(text), True
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}"
        at_end = len(text[error.pos :].strip()) <= _LONGEST_TOKEN
        cut_off = at_end or error.msg.startswith("Unterminated string")
    except (ValueError, RecursionError) as error:
        cause, cut_off = str(error), False
    end = len(text)
    for _ in range(MAX_INNER_BRACES if cut_off else 0):
        if (end := text.rfind("}", 0, end)) < 0:
            break
        for closing in "}}", "]}", "}":
            try:
                return _loads(text[: end + 1] + closing), False
            except ValueError:
                continue
    remedy = READ_FORMATS
    if path.lower().endswith(TRITON_SUFFIX):
        remedy = "Copy it again from Triton's cache."
    raise InputError(f"{path}: is not JSON ({cause}). {remedy}")


_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
# Other tools add keys of their own, so only a key this near to one of ours is taken for a typo.
TYPO_SIMILARITY = 0.88


class FormatError(InputError):
    """A mistake in a file. Each `located` block around it adds a part of its place."""


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{place}: {error}") from None


def is_empty(value: Any) -> bool:
    return value is None or value in ("", [], {})


def member(holder: Any, key: str, kind: type, default: Any = ...) -> Any:
    """`holder[key]`, checked to be of this type. If there is a default, empty means missing."""
    if not isinstance(holder, dict):
        raise FormatError(f"{holder!r:.40} should be an object.")
    if default is not ... and is_empty(holder.get(key)):
        return default
    if key not in holder:
        raise FormatError(f"{key!r} is missing.")
    if not isinstance(holder[key], kind):
        raise FormatError(f"{key!r} should be {_KINDS[kind]}, not {holder[key]!r:.40}.")
    return holder[key]


def choice(holder: Any, key: str, known: list[str], default: Any = ...) -> str:
    if (word := member(holder, key, str, default)) not in known:
        raise FormatError(f"{key}: {word!r} is unknown. {suggestion(word, known)}")
    return str(word)


def refuse_typos(holder: Any, known: Collection[str], others: Collection[str] = ()) -> None:
    """Raises if a key looks like a typo for a missing `known` one. `others` are never typos."""
    if not isinstance(holder, dict):
        return
    if unknown := [key for key in holder if key not in known and key not in others]:
        absent = {name.lower(): name for name in known if name not in holder}
        for key in unknown:
            if near := get_close_matches(key.strip().lower(), absent, 1, TYPO_SIMILARITY):
                raise FormatError(f"unknown key {key!r}. Did you mean {absent[near[0]]!r}?")
