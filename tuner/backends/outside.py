"""The files of this box that a build may read, beyond those that travel with the task."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tuner.task.files import included_names


def search_path(verbose_output: str) -> list[Path]:
    """The header folders that `cc -E -v` lists. Relative ones are the task's own."""
    listed = re.search(r"search starts here:(.*)End of search list", verbose_output, re.S)
    lines = (line.strip() for line in (listed[1] if listed else "").splitlines())
    return [Path(line) for line in lines if line.startswith("/")]


def outside_contents(
    headers: Sequence[str], folders: Sequence[Path], flags: Sequence[str]
) -> list[str]:
    """The hashes of the files among `outside_paths`."""
    hashes: dict[Path, str] = {}
    for path in outside_paths(headers, folders, flags):
        with suppress(OSError):
            if path.is_file() and (real := path.resolve()) not in hashes:
                hashes[real] = hashlib.sha256(path.read_bytes()).hexdigest()
    return list(hashes.values())


def outside_paths(
    headers: Sequence[str], folders: Sequence[Path], flags: Sequence[str]
) -> list[Path]:
    """Every path where a build may find a header or a library, whether or not a file is there.

    It follows every `#include`, since any branch of the preprocessor may be some config's.
    """
    found = [folder / name for name in headers for folder in folders]
    found += [Path(flag) for flag in flags if flag.startswith("/")]
    found += [
        Path(folder[2:], f"lib{library[2:]}{suffix}")
        for folder in flags
        if folder.startswith("-L/")
        for library in flags
        if library.startswith("-l")
        for suffix in (".a", ".so", ".dylib")
    ]
    seen, names = set(), set(headers)
    for path in found:  # The list grows as headers are read.
        with suppress(OSError):
            if path.is_file() and (real := path.resolve()) not in seen:
                seen.add(real)
                for name in included_names(path.read_bytes()):
                    unsearched = () if name in names else folders
                    found += [home / name for home in (path.parent, *unsearched)]
                    names.add(name)
    return found
