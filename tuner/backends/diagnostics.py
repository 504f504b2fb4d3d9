"""Finds the error in a compiler's output, however many warnings bury it."""

import re

from tuner.core.errors import DeviceError
from tuner.core.trial import Rejection, Status

LINES_BEFORE = 3
LINES_AFTER = 40
MAX_LINE = 400

_ERROR = re.compile(
    r"^(?:\S[^:]*:(?:\d+:)* |ptxas )?(?:fatal |internal compiler |catastrophic )?"
    r"[Ee]rror(?:\[\w+\])? *: (?P<message>.*)"
    r"|^ptxas (?:.*; error|fatal) *: (?P<ptxas>.*)"
    r"|(?P<linker>undefined reference to .*|Undefined symbols.*|cannot find -l.*)"
)


def build_error(output: str) -> Rejection:
    lines = [line[:MAX_LINE] for line in output.splitlines() if line.strip()] or ["no output"]
    matches = ((index, _ERROR.search(line)) for index, line in enumerate(lines))
    at, found = next(((i, match) for i, match in matches if match), (len(lines) - 1, None))
    message = (found["message"] or found["ptxas"] or found["linker"] or "") if found else lines[at]
    return Rejection(
        Status.BUILD_ERROR,
        cause=re.sub(r"\b\d+\b", "N", message),
        detail=found["linker"] if found and found["linker"] else lines[at].strip(),
        diagnostic="\n".join(lines[max(0, at - LINES_BEFORE) : at + LINES_AFTER]),
    )


def refuse_if_the_disk_is_full(output: str) -> None:
    if full := re.search("No space left on device|Disk quota exceeded", output):
        raise DeviceError(f"a build failed: {full[0]}. Nothing was refuted. Free some space.")
