"""Keeps binaries on disk, for every shape, later runs, and the other agents of the machine.

An entry is one file with a checksum, and is replaced atomically. A hit is copied out of it, so
anyone may delete any entry at any time. A fault of the cache costs only a build.

The least recently used entries go first. A build that failed is never kept, and nor is that of a
command, which can read the shape.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgpack

from tuner.backends.base import Binary
from tuner.core.errors import Halted
from tuner.core.home import replacing
from tuner.isolate.child import Halt

MAX_BYTES = 2**30
# A key's first hex digit names its subfolder. Each is trimmed alone, so a write lists few files.
SUBFOLDERS = 16
BLOCK_BYTES = 4096
LOCK_POLL_S = 0.02


class BuildCache:
    """At most `MAX_BYTES` of binaries and texts. The least recently used are removed first."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, key: str, folder: Path) -> Binary | None:
        """Copies the binary, and the files beside it, into `folder`."""
        if (entry := self._read(key)) is None:
            return None
        for name, content in entry["files"].items():
            (folder / name).write_bytes(content)
        binary = Binary(**entry["binary"])
        return replace(binary, path=str(folder / binary.path))

    def store(self, key: str, binary: Binary) -> None:
        path = Path(binary.path)
        files = {file.name: file.read_bytes() for file in path.parent.iterdir()}
        self._write(key, {"binary": asdict(replace(binary, path=path.name)), "files": files})

    def load_text(self, key: str) -> str:
        """Empty if there is none."""
        return str(self._read(key) or "")

    def store_text(self, key: str, text: str) -> None:
        self._write(key, text)

    @contextmanager
    def building(self, key: str, limit_s: float, halt: Halt) -> Iterator[None]:
        """Waits up to `limit_s` while another process builds this key, and then makes others wait.

        The lock only saves work: two builds of one key store the same entry.
        """
        path, deadline = self._path(key).with_suffix(".lock"), time.monotonic() + limit_s
        with ExitStack() as stack:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(path.open("ab"))
                while not _lock(file.fileno()) and time.monotonic() < deadline:
                    if halt():
                        raise Halted
                    time.sleep(LOCK_POLL_S)
                stack.callback(_remove, path)
            yield

    def _path(self, key: str) -> Path:
        return self._folder / key[0] / key

    def _read(self, key: str) -> Any:
        with suppress(OSError):
            content = (path := self._path(key)).read_bytes()
            checksum, body = content[:32], content[32:]
            if checksum == _checksum(key, body):
                with suppress(OSError):
                    os.utime(path)
                return msgpack.unpackb(body)
        return None

    def _write(self, key: str, entry: object) -> None:
        body, path = msgpack.packb(entry), self._path(key)
        content = _checksum(key, body) + body
        if (room_bytes := MAX_BYTES // SUBFOLDERS - _on_disk(len(content))) < 0:
            return
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            _trim(path.parent, room_bytes)
            with replacing(path) as file:
                file.write(content)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _on_disk(size_bytes: int) -> int:
    return (size_bytes // BLOCK_BYTES + 1) * BLOCK_BYTES


def _trim(folder: Path, room_bytes: int) -> None:
    """Keeps the newest files that fit. What a killed process left behind ages out too."""
    found = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
    for _, size_bytes, name in sorted(found, reverse=True):
        if (room_bytes := room_bytes - _on_disk(size_bytes)) < 0:
            _remove(folder / name)


def _lock(file: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
