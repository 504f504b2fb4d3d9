"""A note on disk that a config is about to run, which outlives a crash of the whole machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tuner.core.errors import DeviceError


@contextmanager
def attempt(note: Path) -> Iterator[int]:
    """Gives the number of earlier attempts that never came back: the note has a byte for each."""
    try:
        with note.open("ab", buffering=0) as file:
            deaths = file.tell()
            file.write(b"!")
            os.fsync(file.fileno())
        folder = os.open(note.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except OSError as error:
        raise DeviceError(f"cannot write to {note.parent}: {error.strerror}.") from None
    left = deaths
    try:
        yield deaths
        left = 0
    finally:
        with suppress(OSError):
            os.truncate(note, left) if left else note.unlink()
