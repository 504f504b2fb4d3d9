"""Bounds the disk space that the saved check cases of a device's open shapes take together."""

from contextlib import suppress
from pathlib import Path

MAX_BYTES = 4 * 2**30


class CaseFiles:
    """Knows the folders that hold cases. Those of the two latest used are never deleted.

    Measuring the peaks opens a shape of its own, while a search's worker may still be in use.
    """

    def __init__(self) -> None:
        self._sizes_bytes: dict[Path, int] = {}

    def use(self, folder: Path) -> bool:
        """Whether the folder has its cases."""
        if folder in self._sizes_bytes:
            self._sizes_bytes[folder] = self._sizes_bytes.pop(folder)
        return folder in self._sizes_bytes

    def add(self, folder: Path) -> None:
        """Call it when cases are saved. It deletes the least recently used that do not fit."""
        self._sizes_bytes[folder] = sum(file.stat().st_size for file in folder.glob("case-*"))
        while len(self._sizes_bytes) > 2 and sum(self._sizes_bytes.values()) > MAX_BYTES:
            self.remove(next(iter(self._sizes_bytes)))

    def remove(self, folder: Path) -> None:
        self._sizes_bytes.pop(folder, None)
        with suppress(OSError):
            for file in folder.glob("case-*"):
                file.unlink()
