"""Messages on standard error: plain, or with the time, or as JSON lines."""

import json
import logging
import os
import sys
from datetime import datetime

from fleet.core.status_line import STATUS_LINE
from fleet.core.text import printable

VARIABLE = "FLEET_LOG"
FORMS = "plain", "text", "json"


class StderrHandler(logging.Handler):
    """Logs to the current `sys.stderr`, which a progress bar replaces while it is shown."""

    def __init__(self) -> None:
        super().__init__()
        self.default_form = "plain"
        self.context: dict[str, str] = {}

    @property
    def form(self) -> str:
        return os.environ.get(VARIABLE) or self.default_form

    def handle(self, record: logging.LogRecord) -> bool:
        with STATUS_LINE.hidden():  # Outside the handler's lock, which the status line takes too.
            return bool(super().handle(record))

    def emit(self, record: logging.LogRecord) -> None:
        form, level = self.form, record.levelname.lower()
        at, message = datetime.fromtimestamp(record.created).astimezone(), record.getMessage()
        if form == "json":
            head = {"time": at.isoformat(timespec="milliseconds"), "level": level}
            line = json.dumps(
                head | self.context | {"message": message} | getattr(record, "facts", {})
            )
        else:
            stamp = f"{at:%Y-%m-%d %H:%M:%S} " if form == "text" else ""
            label = f"{level}: " if record.levelno > logging.INFO else ""
            line = stamp + label + printable(message)
        try:
            print(line, file=sys.stderr, flush=True)
        except OSError:
            return  # A full disk or a closed pipe is no reason to stop a search.


HANDLER = StderrHandler()


def log_as_agent(box: str) -> None:
    """Adds the time and the box to messages, since an agent's log is read later, beside others."""
    HANDLER.default_form, HANDLER.context = "text", {"box": box}
