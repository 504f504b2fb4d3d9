"""The built-in tasks, one folder each."""

from pathlib import Path

from tuner.core.errors import InputError, suggestion


def families() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(Path(__file__).parent.glob("*/task.toml"))}


def family_files(name: str) -> dict[str, str]:
    if name not in (known := families()):
        raise InputError(f"--family: there is no {name!r}. {suggestion(name, known)}")
    files = (file for file in known[name].parent.iterdir() if file.is_file())
    return {file.name: file.read_text(encoding="utf-8") for file in files}
