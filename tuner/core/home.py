"""Where local state lives."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from platformdirs import user_data_path

from tuner.core.errors import InputError


def home_path() -> Path:
    return Path(os.environ.get("FLEET_HOME") or user_data_path("fleet")).expanduser().absolute()


def key_variables() -> set[str]:
    """The environment variables that plug-ins' settings, `FLEET_HOME/*.toml`, name in `key_env`.

    The files are searched as text, so that one with a syntax error still counts.
    """
    names: set[str] = set()
    for file in home_path().glob("*.toml"):
        with suppress(OSError):
            text = file.read_bytes().replace(b"\0", b"").decode(errors="replace")
            names.update(re.findall(r"key_env\W+(\w+)", text))
    return names


def home_folder(*parts: str) -> Path:
    """A folder under `FLEET_HOME`, created if needed. Only its owner can enter the home."""
    home = home_path()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.joinpath(*parts).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{error.filename}: cannot keep Fleet's state here: {error.strerror}. "
            "Set FLEET_HOME to a folder that you can write to."
        ) from None
    return home.joinpath(*parts)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a private temporary file, which replaces `path` once it is completely written."""
    with tempfile.NamedTemporaryFile(
        dir=path.parent, prefix=f".{path.name}.", delete=False
    ) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
