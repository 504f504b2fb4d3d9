"""Who runs a command, and under which holds."""

import getpass
import os
from contextlib import suppress

HELD = "FLEET_HELD"


def held_tickets() -> list[str]:
    """The ids of the holds that this command runs under, and so need not wait for."""
    return os.environ.get(HELD, "").split()


def author() -> str:
    with suppress(OSError, KeyError):
        return os.environ.get("FLEET_AUTHOR") or getpass.getuser()
    return "unknown"
