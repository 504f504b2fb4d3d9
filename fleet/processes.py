"""Children that do not outlive this process."""

import ctypes
import signal
import subprocess
import sys
from typing import Any

_PR_SET_PDEATHSIG = 1


def start_tied(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """On Linux the child gets SIGTERM when the calling thread ends, however that comes about."""
    if sys.platform != "linux":
        return subprocess.Popen(command, **options)
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM), **options
    )
