"""`fleet init` and `fleet schema`."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.terminal.output import print_json, show
from tuner.core.errors import InputError
from tuner.interop.drafting.draft import SCHEMA_FILE, Draft, toml_of
from tuner.interop.drafting.source import draft_of, read_kernel
from tuner.interop.einsum import contraction_of, files_for
from tuner.task.families import family_files
from tuner.task.schema import task_schema
from tuner.task.spec import MAX_NAME


def init_from_source(source: Path, entry: str | None, to: Path | None, as_json: bool) -> None:
    """Beside the source, so that there is one copy of that to edit."""
    draft = draft_of(kernel := read_kernel(source, entry))
    folder = to or source.parent
    if folder.resolve() != source.parent.resolve():
        draft.files |= kernel.files
        draft.keys["name"] = name_for(folder)
    if kept := (folder / "reference.py").exists():
        del draft.files["reference.py"]
    files = write_draft(draft, folder)
    knobs, args = draft.keys["knobs"], draft.keys["args"]
    if as_json:
        print_json(draft_document(draft, folder, files))
        return
    signature = ", ".join(" ".join(filter(None, [a.get("role"), a["name"]])) for a in args)
    show(f"Found {kernel.entry.name}({signature}), with the knobs: {', '.join(knobs) or 'none'}.")
    show_draft(draft, folder, files)
    if kept:
        show("The reference.py that was there is kept.")


def init_from_family(
    family: str | None, einsum: str | None, to: Path | None, as_json: bool
) -> None:
    if einsum is None:
        texts, name, axes = family_files(family or ""), family or "", {}
    else:
        contraction = contraction_of(einsum)
        texts, name, axes = files_for(contraction), contraction.name, contraction.roles
    name = name_for(folder := to or Path(name))
    named = f"name = {toml_of(name)}"
    text = re.sub(r"^name = .*", lambda _: named, texts["task.toml"], count=1, flags=re.M)
    texts["task.toml"] = f"#:schema ./{SCHEMA_FILE}\n{text}"
    files = _write_new(folder, {path: text.encode() for path, text in texts.items()})
    if as_json:
        print_json({"task": name, "folder": str(folder), "files": files, "axes": axes, "left": []})
        return
    if axes:
        found = (f"{role} {', '.join(letters) or 'none'}" for role, letters in axes.items())
        show(f"Axes: {'; '.join(found)}.")
    show(
        f"Wrote {', '.join(files)} to {folder}. Set your shapes in task.toml, and run:",
        f"  fleet tune {shlex.quote(str(folder))}",
    )


def name_for(folder: Path) -> str:
    if not (name := folder.resolve().name).isprintable() or not 0 < len(name) <= MAX_NAME:
        raise InputError(f"--to: {name!r} cannot name a task. Name another folder.")
    return name


def write_draft(draft: Draft, folder: Path) -> list[str]:
    return _write_new(folder, draft.files | {"task.toml": draft.toml().encode(errors="replace")})


def draft_document(draft: Draft, folder: Path, files: Sequence[str]) -> dict[str, object]:
    about = {"task": draft.keys["name"], "folder": str(folder), "files": files}
    return about | {"axes": {}, "left": draft.left, "knobs": draft.keys["knobs"]}


def show_draft(draft: Draft, folder: Path, files: Sequence[str]) -> None:
    show(
        f"Wrote {', '.join(files)} to {'this folder' if folder == Path() else folder}. Left to do:",
        *(f"  - {line}" for line in draft.left),
        f"Then run: fleet check {shlex.quote(str(folder))}",
    )


def schema_text() -> str:
    return json.dumps(task_schema(), indent=2) + "\n"


def _write_new(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """All of them with the schema, or none. One that is there as it should be is left alone."""

    def is_there(name: str) -> bool:
        return (folder / name).is_symlink() or (folder / name).exists()

    try:
        new = {name: content for name, content in files.items() if not is_there(name)}
        for name in sorted(files.keys() - new.keys(), key=lambda name: name != "task.toml"):
            same = (folder / name).is_file() and (folder / name).read_bytes() == files[name]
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
