"""The `fleet` command."""

import logging
import sys

from fleet.cli.secrets import hide_password
from fleet.core.errors import BoxTaken, FieldError
from fleet.terminal.logs import HANDLER
from tuner.core.errors import DeviceError, InputError

_EXIT_STATUS = {DeviceError: 1, OSError: 1, InputError: 2, BoxTaken: 3, FieldError: 3}

log = logging.getLogger(__name__)


def main() -> None:
    hide_password()
    for package in "fleet", "tuner":
        logging.getLogger(package).addHandler(HANDLER)
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        from fleet.cli.commands import command

        command()(prog_name="fleet")
    except KeyboardInterrupt:
        sys.exit(130)
    except tuple(_EXIT_STATUS) as error:
        log.error("%s", error)
        sys.exit(next(code for kind, code in _EXIT_STATUS.items() if isinstance(error, kind)))
