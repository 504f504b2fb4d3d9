"""This machine's CPU by name. It needs the standard library alone."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def cpu_model() -> str:
    text = ""
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
    # Arm kernels give only part numbers, which lscpu knows by name.
    if found := re.search(r"^model name\s*:\s*(\S.*)", text, re.M) or re.search(
        r"^Model name:\s*(\w.*)", _output("lscpu"), re.M
    ):
        name = found[1]
    else:
        name = _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    return " ".join(re.sub(r"\((R|TM)\)| CPU\b|@.*|\d+-Core|Processor", "", name).split())


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except OSError:
        return ""
    return done.stdout.decode(errors="replace").strip()
