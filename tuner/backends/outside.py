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
    """Their hashes, by text and not through the preprocessor: any branch may be some config's."""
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
    hashes: dict[Path, str] = {}
    names = set(headers)
    for path in found:  # The list grows as headers are read.
        with suppress(OSError):
            if path.is_file() and (real := path.resolve()) not in hashes:
                content = path.read_bytes()
                hashes[real] = hashlib.sha256(content).hexdigest()
                for name in included_names(content):
                    unsearched = () if name in names else folders
                    found += [home / name for home in (path.parent, *unsearched)]
                    names.add(name)
    return list(hashes.values())
