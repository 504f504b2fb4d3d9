"""Finds the task, device and shape for Triton's timings, whose files name none of the three."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.control.imports import ImportOptions, imported_subject
from fleet.control.reader import FieldReader
from fleet.core.text import counted, printable
from fleet.field.base import Field
from fleet.field.codec import fetch_all
from fleet.field.records import History, Subject
from tuner.core.config import Shape
from tuner.core.errors import InputError
from tuner.interop.formats.triton import TritonTimings
from tuner.task.spec import MAX_NAME
from tuner.task.task import Task

UNKNOWN_DEVICE = "unknown GPU"


@dataclass(frozen=True)
class Placement:
    """Where a file's timings go. `notes` tell the user what was assumed."""

    subject: Subject
    notes: list[str]


class TritonPlacer:
    """Places the files of one import. It reads the field once, however many there are."""

    def __init__(self, field: Field, files: Sequence[TritonTimings], given: ImportOptions) -> None:
        reader = FieldReader(field)
        tasks = filter(None, map(reader.readable_task, reader.submissions().values()))
        self._tasks = {task.name: task for task in tasks}
        self._before = {d: h.subject for h in fetch_all(field, History) for d in h.files}
        self._given = given
        self._long_names: dict[str, set[str]] = {}
        for each in files:
            self._long_names.setdefault(each.recording.kernel, set()).add(_long_name(each))

    def place(self, file: TritonTimings) -> Placement:
        before, notes = self._before.get(file.recording.digest), []
        name = self._given.task or self._task_for(file, before.task if before else "")
        device = self._given.device or (before.device if before else UNKNOWN_DEVICE)
        if device == UNKNOWN_DEVICE:
            notes.append(f"Triton names no device, so it is {device!r}. Set one with --device.")
        if self._given.shape is not None:
            shape = self._given.shape
        elif before and before.task == name and "KEY0" not in before.shape:
            shape = before.shape
        elif name in self._tasks:
            shape = _shape_in(self._tasks[name], file, notes)
        else:
            shape = {f"KEY{at}": int(number) for at, number in enumerate(file.numbers)}
            if shape:
                notes.append(
                    "Without a task, the key's numbers are named KEY0, KEY1 and so on. To name "
                    "them, add --shape, or submit the task and import again."
                )
        return Placement(imported_subject(name, device, shape), notes)

    def _task_for(self, file: TritonTimings, earlier: str) -> str:
        """The one task for this kernel and these types, or else a name for a task yet to come."""
        if earlier in self._tasks:
            return earlier
        found = [task for task in self._tasks.values() if _is_for(task, file)]
        knobs, sizes = set(file.recording.knobs), _whole_numbers(file)
        for fits in (
            lambda task: _words(task.name.split(".")[1:2]) == _words(file.dtypes),
            lambda task: any(set(task.knobs(backend)) == knobs for backend in task.spec.kernel),
            lambda task: any(list(shape.values()) == sizes for shape in task.spec.shapes),
        ):
            found = list(filter(fits, found)) or found
        if len(found) > 1:
            names = " and ".join(sorted(task.name for task in found))
            raise InputError(f"{file.recording.path}: fits {names}. Choose one with --task.")
        if found:
            return found[0].name
        kernel = file.recording.kernel
        # Times for different types must not be mixed under one name.
        is_taken = kernel in self._tasks or len(self._long_names[kernel]) > 1
        return earlier or printable(_long_name(file) if is_taken else kernel)[:MAX_NAME]


def _is_for(task: Task, file: TritonTimings) -> bool:
    """Whether it is named `KERNEL` or `KERNEL.DTYPES.DIGEST`, and has the file's types."""
    kernel, *rest = task.name.split(".")
    if kernel != file.recording.kernel:
        return False
    if rest:
        return bool(file.dtypes) and _words(rest[:1]) <= _words(file.dtypes)
    floats = {arg.type for arg in task.spec.args if arg.shape is not None and "float" in arg.type}
    return not floats or not file.dtypes or floats == {t for t in file.dtypes if "float" in t}


def _words(texts: Sequence[str]) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", " ".join(texts)))


def _long_name(file: TritonTimings) -> str:
    parts = ["-".join(file.dtypes), "-".join(file.others)]
    return ".".join([file.recording.kernel, *filter(None, parts)])


def _whole_numbers(file: TritonTimings) -> list[int]:
    return [number for number in file.numbers if not isinstance(number, bool)]


def _shape_in(task: Task, file: TritonTimings, notes: list[str]) -> Shape:
    """The key's whole numbers under the task's variables, in order."""
    names, numbers = task.needed_variables, _whole_numbers(file)
    # A captured task has a variable for each flag too.
    if has_flags := task.spec.captured is not None and len(names) == len(file.numbers):
        numbers = list(map(int, file.numbers))
    if len(numbers) > len(names):
        raise InputError(
            f"{file.recording.path}: its key has {counted(len(numbers), 'whole number')}, but "
            f"{task.name} has only the shape variables {', '.join(names)}. Name the sizes with "
            "--shape."
        )
    if missing := names[len(numbers) :]:
        notes.append(f"The key has no number for {task.name}'s {', '.join(missing)}. See --shape.")
    flags = [] if has_flags else [str(n) for n in file.numbers if isinstance(n, bool)]
    if left_out := [*file.others, *flags]:
        notes.append(f"A shape of {task.name} has no place for the key's {', '.join(left_out)}.")
    return dict(zip(names, numbers, strict=False))
