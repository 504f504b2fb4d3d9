"""`fleet import`."""

import logging
import re
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from fleet.cli.init import draft_document, name_for, show_draft, write_draft
from fleet.control.imports import ImportOptions, add_history, knobs_by_task, subject_for
from fleet.core.text import counted
from fleet.field import open_field
from fleet.field.records import Subject
from fleet.results.exports.selection import subject_title
from fleet.terminal.output import print_json, show
from tuner.core.errors import InputError, suggestion
from tuner.core.trial import Status
from tuner.interop.drafting.draft import Draft
from tuner.interop.formats.document import parse, read_text
from tuner.interop.formats.results import Recording, recording_of
from tuner.interop.formats.t1 import draft_of_t1, is_t1
from tuner.task.parse import decode
from tuner.task.spec import MAX_NAME

log = logging.getLogger(__name__)


def run_import(
    path: str, given: ImportOptions, to: Path | None, url: str | None, as_json: bool
) -> None:
    for option, word in ("--task", given.task), ("--device", given.device):
        if word is not None and not (word.strip() and word.isprintable() and len(word) <= MAX_NAME):
            raise InputError(f"{option}: {word!r} should be 1 to {MAX_NAME} printable characters.")
    if re.fullmatch(r"(cpu|cuda|hip|opencl|wgpu):\d+", given.device or "", re.I):
        raise InputError(f"--device: {given.device!r} is a slot. Name the model, such as gfx1151.")
    text = read_text(path)
    document, whole = parse(text, path)
    if not is_t1(document):
        if to is not None:
            raise InputError(f"--to is for a T1 file, and {path} has results. Leave it out.")
        _import_results(recording_of(text, document, whole, path), given, url, as_json)
    elif not whole:
        raise InputError(
            f"{path}: breaks off, or has a stray comma at its end, so its space may lack rules. "
            "Mend it, or copy it again."
        )
    elif given.device or given.shape:
        raise InputError(f"--device and --shape are for results, and {path} is a T1 file.")
    else:
        _import_task(draft_of_t1(document, path), given.task, to, as_json)


def _import_results(
    recording: Recording, given: ImportOptions, url: str | None, as_json: bool
) -> None:
    with closing(open_field(url)) as field:
        subject = subject_for(field, recording, given)
        added, tasks = add_history(field, recording, subject), knobs_by_task(field)
    results = recording.measurements
    statuses = Counter(each.rejection.status if each.rejection else Status.OK for each in results)
    if as_json:
        about = {"task": subject.task, "shape": subject.shape, "device": subject.device}
        print_json(about | {"results": len(results), "new_trials": added, "statuses": statuses})
    else:
        where = subject_title(subject)
        kinds = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        show(f"{where}: {counted(len(results), 'result')} ({kinds}), of which {added} new.")
    if added:
        _advise(recording, subject, given, tasks)


def _advise(
    recording: Recording, subject: Subject, given: ImportOptions, tasks: dict[str, list[set[str]]]
) -> None:
    if not (recording.names_device or given.device):
        log.info("The file names no device, so its own name stands for one. --device sets that.")
    if subject.task not in tasks:
        others = f" For another, add --task. {suggestion(subject.task, tasks)}" * bool(tasks)
        log.info("They will steer the search of any task named %r.%s", subject.task, others)
        return
    known = set().union(*tasks[subject.task])
    for name in (n for n, values in recording.knobs.items() if n not in known and len(values) > 1):
        remedy = suggestion(name, sorted(known))
        log.warning("%s has no knob %r, so that one steers nothing. %s", subject.task, name, remedy)


def _import_task(draft: Draft, name: str | None, to: Path | None, as_json: bool) -> None:
    draft.keys["name"] = name = name or (name_for(to) if to else draft.keys["name"])
    folder = to or Path(re.sub(r"[^\w-]+", "_", name) or "task")
    files = [] if _is_from(draft, folder / "task.toml") else write_draft(draft, folder)
    if as_json:
        print_json(draft_document(draft, folder, files))
    elif files:
        knobs, rules = len(draft.keys["knobs"]), len(draft.keys["rules"])
        show(f"Task {name}: {counted(knobs, 'knob')} and {counted(rules, 'rule')}.")
        show_draft(draft, folder, files)
    else:
        show(f"{folder / 'task.toml'} is from this file already, and is left as it is.")


def _is_from(draft: Draft, file: Path) -> bool:
    with suppress(OSError, InputError):
        return draft.origin in decode(file.read_bytes(), str(file))
    return False
