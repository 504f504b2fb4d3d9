"""`fleet import`."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.core.text import counted
from fleet.terminal import completion
from fleet.terminal import options as o
from fleet.terminal.output import show_result
from tuner.core.activity import counting
from tuner.core.errors import InputError, suggestion
from tuner.core.trial import Status

if TYPE_CHECKING:
    from fleet.control.imports import ImportOptions
    from fleet.results.documents import Document
    from tuner.interop.formats.results import Recording
    from tuner.interop.formats.sweep import Sweep
    from tuner.interop.formats.triton import TritonTimings

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command("import")
def import_file(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="Results of Kernel Tuner, KTT, CLBlast or Triton, T4, a sweep, or T1.",
        ),
    ],
    device: Annotated[
        str | None, Option(metavar="MODEL", help="The device that the results are from.")
    ] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The task to import into.", autocompletion=completion.task_names
        ),
    ] = None,
    shape: Annotated[
        str | None, Option(metavar="M=512,N=512", help="The shape that they were measured at.")
    ] = None,
    to: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where to write a T1 file's task.")
    ] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Import another tuner's results or search space."""
    from fleet.control.imports import ImportOptions
    from fleet.ops.new_task import task_from_t1
    from tuner.interop.formats.results import read_document, recording_of
    from tuner.interop.formats.sweep import is_sweep, read_sweep
    from tuner.interop.formats.t1 import draft_of_t1, is_t1
    from tuner.interop.formats.triton import is_triton, timings_of
    from tuner.task.spec import MAX_NAME

    given, path = ImportOptions(task, device, o.parse_sizes(shape)), str(file)
    for option, word in ("--task", task), ("--device", device):
        if word is not None and not (word.strip() and word.isprintable() and len(word) <= MAX_NAME):
            raise InputError(f"{option}: {word!r} should be 1 to {MAX_NAME} printable characters.")
    if re.fullmatch(r"(cpu|cuda|hip|opencl|wgpu):\d+", device or "", re.I):
        raise InputError(f"--device: {device!r} is a slot. Name the model, such as gfx1151.")
    if file.is_dir():
        if to is not None:
            raise InputError(f"--to is for a T1 file, and {path} is a folder. Leave it out.")
        _import_triton_cache(file, given, url, as_json)
        return
    if is_sweep(path):
        if to is not None or given.shape:
            raise InputError(
                f"--to and --shape are not for a sweep such as {path}. Leave them out."
            )
        _import_results(read_sweep(path), given, url, as_json)
        return
    text, document, whole = read_document(path)
    if not is_t1(document):
        if to is not None:
            raise InputError(f"--to is for a T1 file, and {path} has results. Leave it out.")
        if is_triton(document, path):
            _import_triton([timings_of(document, whole, path)], None, given, url, as_json)
        else:
            _import_results(recording_of(text, document, whole, path, task), given, url, as_json)
    elif not whole:
        raise InputError(
            f"{path}: breaks off, or has a stray comma at its end, so its space may lack rules. "
            "Fix it, or copy it again."
        )
    elif given.device or given.shape:
        raise InputError(f"--device and --shape are for results, and {path} is a T1 file.")
    else:
        written = task_from_t1(draft_of_t1(document, path), task, to)
        show_result(as_json, written.document, *written.lines)


def _import_results(
    source: "Recording | Sweep", given: "ImportOptions", url: str | None, as_json: bool
) -> None:
    from fleet.control import imports
    from fleet.results.documents import place_document
    from fleet.results.tables import subject_title
    from tuner.interop.formats.sweep import Sweep

    field = o.field_at(url)
    if isinstance(source, Sweep):
        recordings = list(map(imports.without_inactive_knobs, source.recordings.values()))
        subjects = imports.subjects_for(field, source, given)
        place = place_document(subjects[0]) | {"shape": None, "shapes": len(subjects)}
        title = f"{subjects[0].task} on {subjects[0].device}, {counted(len(subjects), 'shape')}"
    else:
        recordings, subjects = [source], [imports.subject_for(field, source, given)]
        place, title = place_document(subjects[0]), subject_title(subjects[0])
    added = imports.add_histories(field, recordings, subjects)
    counts, summary = _summary(recordings, added)
    show_result(as_json, place | counts, f"{title}: {summary}.")
    if not added:
        return
    if not (recordings[0].names_device or given.device):
        log.info("The file names no device, so the file's name is used. Set one with --device.")
    _note_steering(subjects[0].task, recordings[0], imports.knobs_by_task(field))


def _import_triton_cache(
    folder: Path, given: "ImportOptions", url: str | None, as_json: bool
) -> None:
    from tuner.interop.formats.document import TRITON_SUFFIX, parse, read_text
    from tuner.interop.formats.triton import timings_of

    files, skipped = [], {}
    for path in counting("Reading files", sorted(map(str, folder.rglob(f"*{TRITON_SUFFIX}")))):
        try:
            files.append(timings_of(*parse(read_text(path), path), path))
        except InputError as error:
            skipped[path] = str(error)
    if not (files or skipped):
        raise InputError(
            f"{folder}: is a folder with no *{TRITON_SUFFIX} in it. Name a file, or have Triton "
            "keep its timings: set TRITON_CACHE_AUTOTUNING=1."
        )
    kernels = sorted({file.recording.kernel for file in files})
    if given.task and len(kernels) > 1:
        raise InputError(f"--task: {folder} has the kernels {', '.join(kernels)}. Name one file.")
    if given.shape is not None and len(files) > 1:
        raise InputError(f"--shape: {folder} has {len(files)} files of timings. Name one of them.")
    _import_triton(files, skipped, given, url, as_json)


def _import_triton(
    files: Sequence["TritonTimings"],
    skipped: dict[str, str] | None,
    given: "ImportOptions",
    url: str | None,
    as_json: bool,
) -> None:
    """`skipped` is None for one file. For a folder it has the cause for each file left out."""
    from fleet.control import imports
    from fleet.control.triton_imports import TritonPlacer
    from fleet.results.documents import place_document
    from fleet.results.tables import subject_title

    field = o.field_at(url)
    placer, causes = TritonPlacer(field, files, given), dict(skipped or {})
    recordings, subjects, notes = [], [], []
    for file in files:
        try:
            placement = placer.place(file)
        except InputError as error:
            causes[file.recording.path] = str(error)
            continue
        recordings.append(file.recording)
        subjects.append(placement.subject)
        notes += placement.notes
    if not recordings:
        raise InputError(next(iter(causes.values())))
    added = imports.add_histories(field, recordings, subjects)
    counts, summary = _summary(recordings, added)
    if skipped is None:
        title = subject_title(subjects[0])
        show_result(as_json, place_document(subjects[0]) | counts, f"{title}: {summary}.")
    else:
        pairs = zip(recordings, subjects, strict=True)
        places = [{"file": each.path} | place_document(subject) for each, subject in pairs]
        left_out = [{"file": path, "cause": cause} for path, cause in causes.items()]
        titles = sorted(set(map(subject_title, subjects)))
        total = f"{counted(len(recordings), 'file')}: {summary}."
        show_result(as_json, {"files": places, "skipped": left_out} | counts, *titles, total)
    for cause in causes.values():
        log.warning("Skipped %s", cause)
    if added:
        for note in dict.fromkeys(notes):
            log.info("%s", note)
        tasks = imports.knobs_by_task(field)
        for name, recording in dict(
            zip((s.task for s in subjects), recordings, strict=True)
        ).items():
            _note_steering(name, recording, tasks)


def _summary(recordings: Iterable["Recording"], added: int) -> tuple["Document", str]:
    results = [result for each in recordings for result in each.measurements]
    statuses = Counter(each.rejection.status if each.rejection else Status.OK for each in results)
    kinds = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    counts = {"results": len(results), "new_trials": added, "statuses": statuses}
    return counts, f"{counted(len(results), 'result')} ({kinds}), of which {added} new"


def _note_steering(task: str, recording: "Recording", tasks: Mapping[str, list[set[str]]]) -> None:
    """Says so if the task is yet to come, or lacks one of the file's knobs."""
    if task not in tasks:
        others = f" For another, add --task. {suggestion(task, tasks)}" if tasks else ""
        log.info("They will steer the search of any task named %r.%s", task, others)
        return
    known = set().union(*tasks[task])
    for name in (n for n, values in recording.knobs.items() if n not in known and len(values) > 1):
        remedy = suggestion(name, sorted(known))
        log.warning("%s has no knob %r, so that one steers nothing. %s", task, name, remedy)
