"""The `fleet` command.

Each command group has one file. A command imports what it needs when it runs, so that
`fleet --help` does not wait for numpy, pydantic, redis or rich.
"""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress

from fleet.core.errors import BoxTaken, FieldError
from fleet.field.address import PASSWORD_VARIABLE, SCHEMES, parse_address
from fleet.terminal.logs import HANDLER
from tuner.core.errors import DeviceError, InputError

_EXIT_STATUS = {DeviceError: 1, OSError: 1, InputError: 2, BoxTaken: 3, FieldError: 3}
_URL_PREFIXES = tuple(f"{scheme}://" for scheme in SCHEMES)

log = logging.getLogger(__name__)


def main() -> None:
    gc.set_threshold(20_000)  # By default, collections take a tenth of the time of the imports.
    atexit.register(gc.freeze)  # Skips the collection at exit, which takes as long again.
    hide_password()
    for package in "fleet", "tuner":
        logging.getLogger(package).addHandler(HANDLER)
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        from fleet.cli.commands import command
        from fleet.terminal.options import OPEN_FIELDS

        with OPEN_FIELDS:
            command()(prog_name="fleet")
    except KeyboardInterrupt:
        sys.exit(130)
    except tuple(_EXIT_STATUS) as error:
        log.error("%s", error)
        sys.exit(next(code for kind, code in _EXIT_STATUS.items() if isinstance(error, kind)))


def hide_password() -> None:
    """Restarts the process with a URL's password moved from its arguments to its environment.

    Every user of the machine can read a process's arguments.
    """
    words, password = sys.argv[1:], ""
    for at, word in enumerate(words[: words.index("--")] if "--" in words else words):
        option = "--field=" if word.startswith("--field=") else ""
        if (url := word.removeprefix(option)).startswith(_URL_PREFIXES):
            with suppress(InputError):
                if (address := parse_address(url)).password:
                    words[at], password = option + address.url, address.password
    if password and "\0" not in password:
        start = sys.orig_argv[: len(sys.orig_argv) - len(words)]
        os.execve(sys.executable, [*start, *words], os.environ | {PASSWORD_VARIABLE: password})
