"""Where local state lives."""

import os
from pathlib import Path

from platformdirs import user_data_path

from tuner.errors import InputError


def home_folder(*parts: str) -> Path:
    """A folder under `FLEET_HOME`, made if need be, for its owner alone."""
    home = Path(os.environ.get("FLEET_HOME") or user_data_path("fleet")).expanduser().absolute()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.joinpath(*parts).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{error.filename}: cannot keep Fleet's state here: {error.strerror}. "
            "Set FLEET_HOME to a folder that you can write to."
        ) from None
    return home.joinpath(*parts)
