"""A JSON file of results, gzipped or not, and perhaps cut off by an interrupted run."""

import gzip
import io
import json
import zlib
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.task.parse import decode

MAX_BYTES = 2**31
# A record's own braces may lie between the cut and the end of the last whole record.
MAX_INNER_BRACES = 64
_GZIP = b"\x1f\x8b"
_LONGEST_TOKEN = len("-Infinity")


def read_text(path: str) -> str:
    try:
        data = Path(path).read_bytes()
        if data.startswith(_GZIP):
            data = _inflated(data, path)
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: its gzip data is damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    return decode(data, path)


def _inflated(data: bytes, path: str) -> bytes:
    whole = bytearray()
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        try:
            while len(whole) <= MAX_BYTES and (part := file.read1()):
                whole += part
        except EOFError:
            pass  # Cut off: what there is, is read as any interrupted file.
    if len(whole) > MAX_BYTES:
        raise InputError(f"{path}: unpacks to over {MAX_BYTES // 2**30} GiB. Split it.")
    return bytes(whole)


def parse(text: str, path: str) -> tuple[Any, bool]:
    """The document, and whether it is whole. If it is not, it has every record that is."""
    try:
        return json.loads(text), True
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
                return json.loads(text[: end + 1] + closing), False
            except ValueError:
                continue
    raise InputError(f"{path}: is not JSON ({cause}). Name a Kernel Tuner cache or a T4 file.")
