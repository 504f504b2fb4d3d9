"""The object that a child hosts to run a task's own command, so that the command dies with it."""

import os
import subprocess
import tempfile
import time
from typing import Any

from tuner.measure.serve import Limit

OUTPUT_TAIL_BYTES = 1 << 16


class Command:
    def __init__(self, limit: Limit, folder: str, limit_s: float) -> None:
        self._limit = limit
        self._folder = folder
        self._limit_s = limit_s

    def run(self, words: list[str], environment: dict[str, str]) -> dict[str, Any]:
        self._limit(self._limit_s)
        with tempfile.TemporaryFile() as output:
            started = time.perf_counter()
            try:
                status = subprocess.call(
                    words,
                    stdout=output,
                    stderr=output,
                    cwd=self._folder,
                    env=os.environ | environment,
                )
            except OSError as error:
                return {"status": 127, "seconds": 0, "output": f"{words[0]}: {error.strerror}"}
            seconds = time.perf_counter() - started
            output.seek(max(0, output.tell() - OUTPUT_TAIL_BYTES))
            text = output.read().decode(errors="replace")
        return {"status": status, "seconds": seconds, "output": text}
