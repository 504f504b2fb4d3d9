"""Makes every machine look like the same one, since cache keys and records name the machine.

Python imports this at start-up when the folder is on PYTHONPATH.
"""

import pathlib
import platform
import resource
import socket

_read_text = pathlib.Path.read_text


def _read_text_or_cpu(path, *arguments, **keywords):
    if str(path) == "/proc/cpuinfo":
        return "model name : Example Chip\n"
    return _read_text(path, *arguments, **keywords)


pathlib.Path.read_text = _read_text_or_cpu
platform.machine = lambda: "x86_64"
socket.gethostname = lambda: "example-host"
resource.setrlimit(resource.RLIMIT_STACK, (2**22, resource.getrlimit(resource.RLIMIT_STACK)[1]))
