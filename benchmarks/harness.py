"""What the benchmarks share: a private `fleet` command, a server, and small tasks."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import redis

from fleet.ops.server import prepare_server

FLEET = [sys.executable, "-P", "-m", "fleet"]

_TASK = """
name = "passes"
reference = "reference.py:double"
shapes = [{{ N = {size} }}]
args = [
  {{ name = "y", role = "out", type = "float32", shape = ["N"] }},
  {{ name = "x", role = "in", type = "float32", shape = ["N"] }},
  {{ name = "n", type = "int32", value = "N" }},
]
[knobs]
CASE = {cases}
[kernel.c]
source = "passes.c"
"""
_SOURCE = """
const int salt = CASE;  /* Each config is a binary of its own, so none is passed over as a copy. */

void passes(float *restrict y, const float *restrict x, int n) {{
    static volatile int count = {passes};
    for (int pass = count; pass > 0; pass--) {{
        for (int i = 0; i < n; i++) y[i] = 2 * x[i];
        __asm__ volatile("" ::: "memory");
    }}
}}
"""


@contextmanager
def private_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fleet-bench-") as folder:
        yield Path(folder)


def environment(home: Path, url: str = "") -> dict[str, str]:
    return os.environ | {"FLEET_HOME": str(home), "FLEET_URL": url}


def fleet(home: Path, *words: object, statuses: tuple[int, ...] = (0,)) -> Any:
    command = [*FLEET, *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(home))
    if done.returncode not in statuses:
        sys.exit(f"{command} ended with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout)


class Server:
    """Redis as `fleet serve` runs it, on a free port of loopback."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._server = prepare_server(folder, port=0)
        self.url = self._server.url
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self, empty: bool = False) -> None:
        if empty:
            shutil.rmtree(self._folder / "appendonlydir")
        command, env = self._server.command, self._server.environment
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.client.close()
        self.kill()
        os.close(self._server.lock)

    def _answers(self) -> bool:
        with suppress(redis.RedisError):
            return bool(self.client.ping())
        return False


def wait_until(condition: Callable[[], object], what: str, limit_s: float = 150) -> None:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {limit_s:g} s for {what}")
        time.sleep(0.01)


def passes_task(home: Path, cases: int, size: int, passes: str) -> Path:
    """A kernel that doubles `size` floats so many times over. `passes` is C, in terms of CASE."""
    folder = home / "passes"
    folder.mkdir()
    (folder / "task.toml").write_text(_TASK.format(size=size, cases=list(range(cases))))
    (folder / "passes.c").write_text(_SOURCE.format(passes=passes))
    (folder / "reference.py").write_text('def double(x):\n    return {"y": 2 * x}\n')
    return folder
