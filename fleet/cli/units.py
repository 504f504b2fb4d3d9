"""`fleet unit`."""

import logging
import shlex

from fleet.field.address import joined
from fleet.ops.units import launchd_unit, systemd_unit
from fleet.terminal.options import check_box_name
from fleet.terminal.output import print_file
from tuner.core.errors import InputError, suggestion

_WRITERS = {"systemd": systemd_unit, "launchd": launchd_unit}

log = logging.getLogger(__name__)


def print_unit(manager: str, box: str | None, device: str | None, serve: str | None) -> None:
    if manager not in _WRITERS:
        raise InputError(f"there is no unit for {manager!r}. {suggestion(manager, _WRITERS)}")
    if box is not None and serve is None:
        check_box_name(box)
        words = ["agent", "--box", box, *(["--device", device] if device else [])]
        if joined() is None:
            log.warning("It will use the embedded field, until `fleet join URL` is run here.")
    elif serve is not None and box is None:
        try:
            words = ["serve", *shlex.split(serve)]
        except ValueError as error:
            raise InputError(f"--serve: {error}.") from None
    else:
        raise InputError("give either --box NAME, or --serve with its options or ''.")
    print_file(_WRITERS[manager](words))
