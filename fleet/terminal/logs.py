"""Messages on standard error: plain, or with the time, or as JSON lines."""

import json
import logging
import os
import sys
from datetime import datetime

from fleet.core.text import printable

VARIABLE = "FLEET_LOG"
FORMS = "plain", "text", "json"


class Stderr(logging.Handler):
    """Looks up `sys.stderr` each time, since a progress bar replaces it while it is shown."""

    def __init__(self) -> None:
        super().__init__()
        self.usual_form = "plain"
        self.context: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        form, level = os.environ.get(VARIABLE) or self.usual_form, record.levelname.lower()
        at, message = datetime.fromtimestamp(record.created).astimezone(), record.getMessage()
        if form == "json":
            head = {"time": at.isoformat(timespec="milliseconds"), "level": level}
            line = json.dumps(
                head | self.context | {"message": message} | getattr(record, "facts", {})
            )
        else:
            line = f"{at:%Y-%m-%d %H:%M:%S} " * (form == "text")
            line += f"{level}: " * (record.levelno > logging.INFO) + printable(message)
        try:
            print(line, file=sys.stderr, flush=True)
        except OSError:
            return  # A full disk or a closed pipe is no reason to stop a search.


HANDLER = Stderr()


def log_as_agent(box: str) -> None:
    """Its log is read hours later, and beside other boxes'."""
    HANDLER.usual_form, HANDLER.context = "text", {"box": box}
