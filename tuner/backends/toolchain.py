"""What the compilers share: reading their errors, and finding the system files that they use."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tuner.core.config import digest_of
from tuner.core.errors import DeviceError
from tuner.core.trial import Rejection, Status
from tuner.isolate.faults import killed_by
from tuner.task.files import included_names

LINES_BEFORE = 3
LINES_AFTER = 40
MAX_LINE = 400

_ERROR = re.compile(
    r"^(?:\S[^:]*:(?:\d+:)* |ptxas )?(?:fatal |internal compiler |catastrophic )?"
    r"[Ee]rror(?:\[\w+\])? *: (?P<message>.*)"
    r"|^ptxas (?:.*; error|fatal) *: (?P<ptxas>.*)"
    r"|(?P<linker>undefined reference to .*|Undefined symbols.*|cannot find -l.*)"
)
# A message's place outside the task, and the line of source that the compiler prints below it.
_IN_A_HEADER = re.compile(r"^(?P<path>/[^:(\n]+)[:(]\d+.*\n(?P<code>\s.*)", re.M)


def build_error(output: str, status: int = 1) -> Rejection:
    """Finds the first error in a compiler's output, however many warnings precede it."""
    if signal := killed_by(status):
        cause = f"the build ended with {signal}"
        return Rejection(Status.BUILD_ERROR, cause, cause, output[-LINES_AFTER * MAX_LINE :])
    lines = [line[:MAX_LINE] for line in output.splitlines() if line.strip()] or ["no output"]
    matches = ((index, _ERROR.search(line)) for index, line in enumerate(lines))
    at, found = next(((i, match) for i, match in matches if match), (len(lines) - 1, None))
    message = (found["message"] or found["ptxas"] or found["linker"] or "") if found else lines[at]
    return Rejection(
        Status.BUILD_ERROR,
        cause=re.sub(r"\b\d+\b", "N", message),
        detail=found["linker"] if found and found["linker"] else lines[at].strip(),
        diagnostic="\n".join(lines[max(0, at - LINES_BEFORE) : at + LINES_AFTER]),
    )


def naming_clashes(rejection: Rejection, knobs: Iterable[str], files: Iterable[str]) -> Rejection:
    """Names the knobs that are on a failing line of a header which is not among `files`."""
    own = {Path(file).name for file in files}
    for found in _IN_A_HEADER.finditer(rejection.diagnostic):
        header, words = Path(found["path"]).name, re.findall(r"\w+", found["code"])
        if header not in own and (names := " and ".join(k for k in knobs if k in words)):
            hint = f"{header} also uses the name of the knob {names}, which is a macro"
            remedy = "If it means something else there, rename the knob"
            return replace(rejection, detail=f"{hint}. {remedy}. {rejection.detail}")
    return rejection


def check_disk_space(output: str) -> None:
    if full := re.search("No space left on device|Disk quota exceeded", output):
        raise DeviceError(f"a build failed: {full[0]}. No config was rejected. Free some space.")


def search_path(verbose_output: str) -> list[Path]:
    """The header folders that `cc -E -v` lists. Relative ones are the task's own."""
    listed = re.search(r"search starts here:(.*)End of search list", verbose_output, re.S)
    lines = (line.strip() for line in (listed[1] if listed else "").splitlines())
    return [Path(line) for line in lines if line.startswith("/")]


def stat_digest(paths: Sequence[str]) -> str:
    """Changes when any of the files is written, replaced, created or removed."""
    found = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116  A `Path` for each would triple the time.
            found.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
    return digest_of(found)


def file_hashes(paths: Sequence[Path]) -> list[str]:
    """The hashes of those that exist."""
    hashes: dict[Path, str] = {}
    for path in paths:
        with suppress(OSError):
            if path.is_file() and (real := path.resolve()) not in hashes:
                with path.open("rb") as file:
                    hashes[real] = hashlib.file_digest(file, "sha256").hexdigest()
    return list(hashes.values())


def system_file_paths(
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
