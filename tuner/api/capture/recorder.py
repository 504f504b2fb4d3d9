"""Records a program's calls in a folder, for `fleet capture`, and reads them back.

Each kernel has a subfolder with its keys and files. Each process counts its calls in a mapped file,
so that the counts are right however it ends.
"""

import json
import mmap
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, MutableSequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tuner.api.capture.kernel import CALLS, Files
from tuner.core.activity import doing
from tuner.core.config import Shape, digest_of
from tuner.core.errors import NEWER_FLEET, InputError
from tuner.core.home import replacing
from tuner.core.locks import file_lock
from tuner.task.captured import CapturedCall, call_stem

FORMAT = 1
MAX_KEYS = 2000
MAX_BYTES = 48 * 2**20
MAX_COUNTERS = 2**16
_KEYS, _COUNTS, _USAGE = "keys.json", "counts", ".usage"

Counts = MutableSequence[int]


class Recorder:
    """Of one process. A forked child needs its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / _COUNTS).mkdir(mode=0o700, parents=True, exist_ok=True)
        self._index = folder / _COUNTS / f"{uuid.uuid4().hex}.jsonl"
        with self._index.with_suffix(".bin").open("w+b") as file:
            file.truncate(8 * MAX_COUNTERS)
            self.counts = cast(Counts, memoryview(mmap.mmap(file.fileno(), 0)).cast("Q"))
        self._slots: dict[tuple[str, str], int] = {}

    def slot(
        self, keys: Mapping[str, Any], code: Files, shape: Shape, call: Callable[[], Files]
    ) -> int:
        """Where to count a shape's calls. The first process to see the shape saves its `call`."""
        kernel = digest_of(keys, {path: content.decode() for path, content in code.items()})
        if (place := (kernel, stem := call_stem(CALLS, shape))) not in self._slots:
            if len(self._slots) == MAX_COUNTERS:
                raise InputError(f"one process may record {MAX_COUNTERS:,} keys. Use buckets.")
            (home := self._folder / kernel).joinpath(CALLS).mkdir(parents=True, exist_ok=True)
            with file_lock(home / ".lock", f"The record in {home}"):
                if not (home / f"{stem}.json").exists():
                    _save(home, code | call())
                head = {"format": FORMAT, "keys": keys, "files": list(code)}
                _write(home / _KEYS, json.dumps(head).encode())
            with self._index.open("a") as file:
                file.write(json.dumps(place) + "\n")
            self._slots[place] = len(self._slots)
        return self._slots[place]


def _save(home: Path, files: Files) -> None:
    """A call's JSON comes last, and shows that it is whole."""
    keys, size = _usage(home)
    new = {path: content for path, content in files.items() if not (home / path).exists()}
    if keys >= MAX_KEYS:
        raise InputError(f"a kernel may have {MAX_KEYS:,} keys. Put them in buckets.")
    if size + sum(map(len, new.values())) > MAX_BYTES:
        raise InputError(f"its saved inputs would pass {MAX_BYTES >> 20} MiB. Use buckets.")
    (home / _USAGE).unlink(missing_ok=True)  # If this process dies here, the next counts again.
    for path, content in files.items():
        _write(home / path, content)
    size += sum(len(content) for path, content in new.items() if Path(path).parts[0] == CALLS)
    (home / _USAGE).write_text(json.dumps([keys + 1, size]))


def _usage(home: Path) -> tuple[int, int]:
    """The saved keys and bytes. They are noted, as a look at every file for each key is slow."""
    with suppress(FileNotFoundError, ValueError):
        keys, size = json.loads((home / _USAGE).read_bytes())
        return keys, size
    there = list((home / CALLS).iterdir())
    return sum(each.suffix == ".json" for each in there), sum(e.stat().st_size for e in there)


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@dataclass(frozen=True)
class RecordedKernel:
    """A kernel's keys and files, and its calls with their counts, the most frequent first."""

    keys: dict[str, Any]
    files: Files
    calls: list[tuple[CapturedCall, int]]


@doing("Reading the recorded calls")
def recorded_in(folder: Path) -> list[RecordedKernel]:
    """Of a kernel that was edited between runs, it gives the version that ran last."""
    counts: dict[str, Counter[str]] = {}
    for index in (folder / _COUNTS).glob("*.jsonl"):
        numbers = memoryview(index.with_suffix(".bin").read_bytes()).cast("Q")
        for line, count in zip(index.read_text().splitlines(), numbers, strict=False):
            with suppress(ValueError):  # The process was killed as it wrote the line.
                kernel, stem = json.loads(line)
                counts.setdefault(kernel, Counter())[stem] += count
    heads = (file for file in folder.glob(f"*/{_KEYS}") if +counts.get(file.parent.name, Counter()))
    kernels = {}
    for file in sorted(heads, key=lambda file: file.stat().st_mtime_ns):
        head, home = json.loads(file.read_bytes()), file.parent
        if head["format"] > FORMAT:
            raise InputError(f"{file}: {NEWER_FLEET}")
        paths, calls = list(head["files"]), []
        for stem, count in (+counts[home.name]).most_common():
            call = CapturedCall.parse((home / f"{stem}.json").read_bytes(), f"{home / stem}.json")
            paths += [f"{stem}.json", f"{stem}.py", *(b.data for b in call.buffers if b.data)]
            calls.append((call, count))
        files = {path: (home / path).read_bytes() for path in paths}
        kernels[head["keys"]["name"]] = RecordedKernel(head["keys"], files, calls)
    return [kernels[name] for name in sorted(kernels)]
