"""How long commands take while a stopped process holds the embedded field.

For a reader that is the time until it ends. For a writer, it is the time until it names the holder,
and then from SIGTERM to its end. Each is a new process, and Python's start is included.
"""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import FLEET, environment, passes_task, private_home

HOLDS = {
    "nobody": "",
    "a write": "BEGIN IMMEDIATE",
    "a close": "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE",
}
_HOLDER = """
import sqlite3, sys
(db := sqlite3.connect(sys.argv[1])).executescript(sys.argv[2])
print(flush=True)
input()
"""


@contextmanager
def stopped_in(home: Path, statements: str) -> Iterator[int]:
    command = [sys.executable, "-c", _HOLDER, str(home / "field.sqlite"), statements]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout and holder.stdout.readline()
            holder.send_signal(signal.SIGSTOP)
            yield holder.pid
        finally:
            holder.kill()


def seconds_to_end(home: Path, *words: str) -> float:
    started = time.monotonic()
    subprocess.run([*FLEET, *words], env=environment(home), capture_output=True, check=True)
    return time.monotonic() - started


def seconds_to_name_and_stop(home: Path, pid: int, *words: str) -> tuple[float, float]:
    started, command = time.monotonic(), [*FLEET, *words]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(home), text=True, **streams) as writer:
        said = ""
        while f"pid {pid} " not in said:
            said += writer.stderr.readline() or sys.exit(f"{command} named no holder:\n{said}")
        named = time.monotonic()
        writer.terminate()
        writer.communicate()
    return named - started, time.monotonic() - named


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="of each; the slowest is shown")
    runs = range(parser.parse_args(arguments).runs)
    with private_home() as home:
        task = str(passes_task(home, 2, 1000, "1"))
        seconds_to_end(home, "submit", task)
        for name, statements in HOLDS.items():
            with stopped_in(home, statements) as pid:
                read_s = max(seconds_to_end(home, "status") for _ in runs)
                print(f"held by {name}: status ends in {read_s:.1f} s")
                for verb in ("submit", "tune") if statements else ():
                    times = [seconds_to_name_and_stop(home, pid, verb, task) for _ in runs]
                    named_s, ended_s = map(max, zip(*times, strict=True))
                    print(f"  {verb} names it in {named_s:.1f} s, and stops in {ended_s:.1f} s")


if __name__ == "__main__":
    main()
