"""Who is giving a command."""

import getpass
import os
from contextlib import suppress


def author() -> str:
    with suppress(OSError, KeyError):
        return os.environ.get("FLEET_AUTHOR") or getpass.getuser()
    return "unknown"
