"""The `fleet` command."""

import logging
import sys

from fleet.errors import BoxTaken, FieldError
from fleet.text import printable
from tuner.errors import DeviceError, InputError

_EXIT_STATUS = {DeviceError: 1, OSError: 1, InputError: 2, BoxTaken: 3, FieldError: 3}


class _Stderr(logging.Handler):
    """Looks up `sys.stderr` each time, since a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        print(level + printable(record.getMessage()), file=sys.stderr, flush=True)


def main() -> None:
    log = logging.getLogger("fleet")
    log.addHandler(_Stderr())
    log.setLevel(logging.INFO)
    try:
        from fleet.cli.commands import app

        app(prog_name="fleet")
    except KeyboardInterrupt:
        sys.exit(130)
    except tuple(_EXIT_STATUS) as error:
        log.error("%s", error)
        sys.exit(next(code for kind, code in _EXIT_STATUS.items() if isinstance(error, kind)))
