"""Takes a password out of the command line, where every user of the machine could read it."""

import os
import sys
from contextlib import suppress

from fleet.field.address import PASSWORD_VARIABLE, SCHEMES, parse_address
from tuner.errors import InputError

_STARTS = tuple(f"{scheme}://" for scheme in SCHEMES)


def hide_password() -> None:
    """Starts this program again in the same process, with the password in its environment."""
    words, password = sys.argv[1:], ""
    for at, word in enumerate(words[: words.index("--")] if "--" in words else words):
        option = "--field=" * word.startswith("--field=")
        if (url := word.removeprefix(option)).startswith(_STARTS):
            with suppress(InputError):
                if (address := parse_address(url)).password:
                    words[at], password = option + address.url, address.password
    if password and "\0" not in password:
        start = sys.orig_argv[: len(sys.orig_argv) - len(words)]
        os.execve(sys.executable, [*start, *words], os.environ | {PASSWORD_VARIABLE: password})
