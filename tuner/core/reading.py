"""Reads a user's file whole, up to a limit."""

from pathlib import Path
from typing import IO

from tuner.core.errors import InputError


def read_whole(file: Path, most: int, remedy: str) -> bytes:
    """Raises `InputError` past `most` bytes, also for a pipe or a device, which has no size."""
    with file.open("rb") as stream:
        return read_stream(stream, str(file), most, remedy)


def read_stream(stream: IO[bytes], place: str, most: int, remedy: str) -> bytes:
    if len(data := stream.read(most + 1)) > most:
        raise InputError(f"{place}: is over {most >> 20} MiB. {remedy}")
    return data
