"""`fleet init`."""

import json
import re
import shlex
from pathlib import Path

from fleet.cli.terminal import print_json, show
from tuner.errors import InputError
from tuner.families import family_files
from tuner.families.einsum import contraction_of, files_for
from tuner.task.spec import MAX_NAME


def run_init(family: str | None, einsum: str | None, to: Path | None, as_json: bool) -> None:
    if einsum is None:
        files, name, axes = family_files(family or ""), family or "", {}
    else:
        contraction = contraction_of(einsum)
        files, name, axes = files_for(contraction), contraction.name, contraction.roles
    folder = to or Path(name)
    if not (name := folder.resolve().name).isprintable() or not 0 < len(name) <= MAX_NAME:
        raise InputError(f"--to: {name!r} cannot name a task. Name another folder.")
    named = f"name = {json.dumps(name, ensure_ascii=False)}"
    files["task.toml"] = re.sub(
        r"^name = .*", lambda _: named, files["task.toml"], count=1, flags=re.M
    )
    write_new(folder, files)
    if as_json:
        print_json({"task": name, "folder": str(folder), "files": sorted(files), "axes": axes})
        return
    if axes:
        found = (f"{role} {', '.join(letters) or 'none'}" for role, letters in axes.items())
        show(f"Axes: {'; '.join(found)}.")
    show(
        f"Wrote {', '.join(sorted(files))} to {folder}. Set your shapes in task.toml, and run:",
        f"  fleet tune {shlex.quote(str(folder))}",
    )


def write_new(folder: Path, files: dict[str, str]) -> None:
    try:
        if there := [
            name for name in files if (folder / name).is_symlink() or (folder / name).exists()
        ]:
            raise InputError(
                f"{folder / there[0]} is there already, so nothing was written. Name another "
                "folder with --to."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}.") from None
