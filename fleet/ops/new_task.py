"""Writes the files of a new task: from a kernel's source, a family, an einsum or a T1 file."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fleet.core.text import counted
from fleet.results.documents import Document
from tuner.core.activity import doing
from tuner.core.errors import InputError
from tuner.core.reading import read_whole
from tuner.interop.drafting.c.reader import BACKENDS, read_kernel
from tuner.interop.drafting.c.task import draft_of
from tuner.interop.drafting.draft import SCHEMA_FILE, Draft, toml_of
from tuner.interop.drafting.python.task import NO_DRAFT, draft_of_python
from tuner.interop.einsum import contraction_of, files_for
from tuner.task.families import family_files
from tuner.task.file import MAX_TOML_BYTES, WORKLOAD_FILE
from tuner.task.parse import decode
from tuner.task.schema import task_schema
from tuner.task.spec import MAX_NAME

TRIALS_A_SHAPE = 10


@dataclass(frozen=True)
class WrittenTask:
    """What was written, as JSON for programs and as lines for people."""

    document: Document
    lines: list[str]


@doing("Reading the source")
def task_from_source(source: Path, entry: str | None, to: Path | None) -> WrittenTask:
    """By default the task goes beside the source, so that there is only one copy to edit."""
    if is_python := source.suffix.lower() == ".py":
        draft, files = draft_of_python(source, entry)
    elif source.suffix.lower() in BACKENDS:
        kernel = read_kernel(source, entry)
        draft, files = draft_of(kernel), kernel.files
    else:
        raise InputError(f"{source}: its name should end in one of {', '.join(BACKENDS)}, .py.")
    function = draft.keys["name"]
    folder = to or source.parent
    if folder.resolve() != source.parent.resolve():
        draft.files |= files
        draft.keys["name"] = _name_for(folder)
    if kept := (folder / "reference.py").exists():
        del draft.files["reference.py"]
    knobs, args = ", ".join(draft.knobs) or "none", draft.keys["args"]
    signature = ", ".join(" ".join(filter(None, [a.get("role"), a["name"]])) for a in args)
    found = f"Found {function}({signature}), with the knobs: {knobs}."
    written = _write_draft(draft, folder, found)
    if kept:
        written.lines.append("The reference.py that was there is kept.")
    if is_python:
        written.lines.append(NO_DRAFT)
    return written


def task_from_family(family: str | None, einsum: str | None, to: Path | None) -> WrittenTask:
    if einsum is None:
        texts, name, axes = family_files(family or ""), family or "", {}
    else:
        contraction = contraction_of(einsum)
        texts, name, axes = files_for(contraction), contraction.name, contraction.roles
    return _write_family(texts, to or Path(name), axes, "Set your shapes in task.toml, and run:")


@doing("Reading the model")
def task_from_gguf(file: Path, to: Path | None) -> WrittenTask:
    """The `qmatmul` family, with the model's matrices as its workload."""
    from tuner.interop.gguf_model import BATCHES, TOKENS, workload_of

    workload, texts = workload_of(file), family_files("qmatmul")
    texts["task.toml"] += f'\n[workload]\nfile = "{WORKLOAD_FILE}"\n'
    texts[WORKLOAD_FILE] = workload.csv
    written = _write_family(
        texts, to or Path(file.stem), {}, "Edit the calls if you like, and run:"
    )
    written.lines[-1] += f" --total {TRIALS_A_SHAPE * len(workload.calls)}"
    batches = ", ".join(map(str, BATCHES))
    shapes = counted(len(workload.calls), "shape")
    found = [f"Found {shapes}, with the calls of {TOKENS} tokens in batches of each of {batches}."]
    if workload.left_out:
        shares = ", ".join(f"{name} ({share:.0%})" for name, share in workload.left_out.items())
        found.append(f"Left out, with their share of the weights: {shares}.")
    document = written.document | {"shapes": len(workload.calls), "left_out": workload.left_out}
    return WrittenTask(document, [*found, *written.lines])


def _write_family(
    texts: dict[str, str], folder: Path, axes: Mapping[str, Sequence[str]], advice: str
) -> WrittenTask:
    name = _name_for(folder)
    named = f"name = {toml_of(name)}"
    text = re.sub(r"^name = .*", lambda _: named, texts["task.toml"], count=1, flags=re.M)
    texts["task.toml"] = f"#:schema ./{SCHEMA_FILE}\n{text}"
    files = _write_new(folder, {path: text.encode() for path, text in texts.items()})
    roles = (f"{role} {', '.join(letters) or 'none'}" for role, letters in axes.items())
    lines = [f"Axes: {'; '.join(roles)}."] if axes else []
    lines.append(f"Wrote {', '.join(files)} to {folder}. {advice}")
    lines.append(f"  fleet tune {shlex.quote(str(folder))}")
    document = {"task": name, "folder": str(folder), "files": files, "axes": axes, "left": []}
    return WrittenTask(document, lines)


def task_from_t1(draft: Draft, name: str | None, to: Path | None) -> WrittenTask:
    """Writes nothing if the folder already has the task from this T1 file."""
    draft.keys["name"] = name = name or (_name_for(to) if to else draft.keys["name"])
    folder = to or Path(re.sub(r"[^\w-]+", "_", name) or "task")
    if _is_from(draft, file := folder / "task.toml"):
        line = f"{file} is from this file already, and is left as it is."
        return WrittenTask(_document(draft, folder, []), [line])
    knobs = counted(len(draft.keys["knobs"]), "knob")
    rules = counted(len(draft.keys["rules"]), "rule")
    return _write_draft(draft, folder, f"Task {name}: {knobs} and {rules}.")


def schema_text() -> str:
    return json.dumps(task_schema(), indent=2) + "\n"


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.stat().st_size == len(content) and file.read_bytes() == content


def _is_from(draft: Draft, file: Path) -> bool:
    with suppress(OSError, InputError):
        return draft.origin in decode(read_whole(file, MAX_TOML_BYTES, ""), str(file))
    return False


def _name_for(folder: Path) -> str:
    if not (name := folder.resolve().name).isprintable() or not 0 < len(name) <= MAX_NAME:
        raise InputError(f"--to: {name!r} cannot name a task. Name another folder.")
    return name


def _write_draft(draft: Draft, folder: Path, first_line: str) -> WrittenTask:
    files = _write_new(folder, draft.files | {"task.toml": draft.toml().encode(errors="replace")})
    lines = [
        first_line,
        f"Wrote {', '.join(files)} to {'this folder' if folder == Path() else folder}. Left to do:",
        *(f"  - {line}" for line in draft.left),
        f"Then run: fleet check {shlex.quote(str(folder))}",
    ]
    return WrittenTask(_document(draft, folder, files), lines)


def _document(draft: Draft, folder: Path, files: Sequence[str]) -> Document:
    about = {"task": draft.keys["name"], "folder": str(folder), "files": files}
    return about | {"axes": {}, "left": draft.left, "knobs": draft.knobs}


def _write_new(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Writes the files and the schema, or nothing if one of them exists with other content."""

    def is_there(name: str) -> bool:
        return (folder / name).is_symlink() or (folder / name).exists()

    try:
        new = {name: content for name, content in files.items() if not is_there(name)}
        for name in sorted(files.keys() - new.keys(), key=lambda name: name != "task.toml"):
            same = _holds(folder / name, files[name])
            if name == "task.toml" or not same:
                raise InputError(
                    f"{folder / name} is there already, so nothing was written. Name another "
                    "folder with --to."
                )
        if not is_there(SCHEMA_FILE):
            new[SCHEMA_FILE] = schema_text().encode()
        for name, content in new.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}.") from None
    return sorted(new)
