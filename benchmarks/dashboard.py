"""The real `fleet tui` on a pseudo-terminal: how soon it draws, what it costs, how keys wait.

Every time ends when the expected text has come out of the terminal.
"""

import argparse
import fcntl
import multiprocessing
import os
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random
from statistics import median

import psutil

from benchmarks.harness import FLEET, Server, environment, private_home, wait_until
from benchmarks.scale import SHAPE, fill
from benchmarks.scores import print_table
from fleet.field.address import parse_address
from fleet.field.base import Entry, Holder
from fleet.field.codec import encode, fetch_all, store
from fleet.field.records import Decision, Presence, Progress, TrialRecord
from fleet.field.redis import RedisField
from tuner.core.config import key_of
from tuner.core.trial import Trial
from tuner.task.file import load_task

SIZES = (80, 24), (200, 60)
VIEWS = "Fleet", "Field", "Winners", "Trials", "Bans"
SECONDS_PER_TRIAL = 2
REPEATS = 10
_ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$ ]*[a-zA-Z]")


class Terminal:
    def __init__(self, home: Path, url: str, size: tuple[int, int]) -> None:
        self._ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        env = environment(home, url) | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self.process = subprocess.Popen(
            [*FLEET, "tui"], env=env, preexec_fn=lambda: os.login_tty(theirs), pass_fds=[theirs]
        )
        os.close(theirs)

    def until(self, text: str, keys: str = "") -> float:
        """The seconds from now, when the keys are pressed, until the text has been drawn."""
        started, drawn = time.monotonic(), b""
        os.write(self._ours, keys.encode())
        while text.encode() not in _ESCAPES.sub(b"", drawn):
            if not select.select([self._ours], [], [], 30)[0] or time.monotonic() > started + 30:
                raise TimeoutError(f"{text!r} never came after {keys!r}")
            drawn += os.read(self._ours, 1 << 16)
        return time.monotonic() - started

    def idle(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while select.select([self._ours], [], [], max(0, until - time.monotonic()))[0]:
            os.read(self._ours, 1 << 16)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


def _work(url: str, boxes: int) -> None:
    """Each box ticks every second, and up to ten searches get a trial every other second."""
    field, rng = RedisField(parse_address(url)), Random(0)
    searches, task = fetch_all(field, Progress), load_task("gemm", [SHAPE])
    configs, started = list(task.space("c", SHAPE).walk(rng)), time.monotonic()
    for turn in count():
        time.sleep(max(0, started + turn / boxes - time.monotonic()))
        at, config, name = turn % boxes, rng.choice(configs), f"box-{turn % boxes:04}"
        search, basin = searches[at % len(searches)], task.basin_of(config)
        presence = Presence(
            name,
            name,
            at,
            search.subject.device,
            "cpu",
            "searching",
            "",
            "gemm",
            SHAPE,
            basin,
            "auto",
            search.tried,
            2 * search.tried,
            rng.random(),
        )
        choices = [Decision("gemm", SHAPE, basin, rng.random() / 9, 0.001, 0.001)] * 3
        field.tick(
            Holder(name, name, name), encode(replace(presence, config=config, choices=choices))
        )
        if at < 10 and (turn // boxes + at) % SECONDS_PER_TRIAL == 0:
            trial, key = (
                Trial(
                    config := configs[-1 - turn // boxes % len(configs)],
                    "model",
                    {"time_ms": 1 + rng.random()},
                ),
                search.subject.key,
            )
            record = TrialRecord(os.urandom(16).hex(), key, "run", name, time.time(), trial)
            field.append([Entry(record.id, key, key_of(config), encode(record))])
            searches[at] = replace(search, tried=search.tried + 1)
            store(field, key, searches[at])


@contextmanager
def fleet_of(folder: Path, boxes: int, trials: int, searches: int) -> Iterator[RedisField]:
    with closing(Server(folder / f"server-{boxes}")) as server:
        fill(field := RedisField(parse_address(server.url)), trials, searches)
        wait_until(lambda: not server.client.info()["aof_rewrite_in_progress"], "its log")
        worker = multiprocessing.Process(target=_work, args=(server.url, boxes), daemon=True)
        worker.start()
        try:
            wait_until(lambda: len(field.boxes()) == boxes, "the boxes")
            yield field
        finally:
            worker.kill()


def small(folder: Path, field: RedisField, size: tuple[int, int], seconds: float) -> list[str]:
    firsts, changes, rng = [], [], Random(0)
    for _ in range(REPEATS // 2):
        with closing(Terminal(folder, field.name, size)) as terminal:
            firsts.append(terminal.until("box-0001"))
    with closing(Terminal(folder, field.name, size)) as terminal:
        terminal.until("box-0001")
        holder = Holder("odd", "odd", "odd")
        for number in range(REPEATS):
            terminal.idle(rng.random())
            field.tick(holder, encode(Presence("odd", "", 0, "", "", "paused", f"news {number}")))
            changes.append(terminal.until(f"news {number}"))
        field.leave(holder)
        shares, process = [], psutil.Process(terminal.process.pid)
        for number, view in enumerate(VIEWS, 1):
            terminal.until(f"[{number} {view}]" if number > 1 else "box-", str(number))
            terminal.idle(2)
            process.cpu_percent()
            terminal.idle(seconds)
            shares.append(f"{process.cpu_percent():.1f}%")
    return ["{}x{}".format(*size), f"{median(firsts):.2f} s", f"{max(changes):.2f} s", *shares]


def large(folder: Path, field: RedisField, size: tuple[int, int]) -> list[str]:
    """The first round comes while the trials are still being read."""
    waits, rng = [], Random(0)
    with closing(Terminal(folder, field.name, size)) as terminal:
        terminal.until("1 of 1,000")
        for turn in range(REPEATS):
            keys = [
                ("j", "2 of 1,000"),
                ("G", "1,000 of 1,000"),
                ("g", " 1 of 1,000"),
                ("?", "Help: Fleet"),
                ("q", "Boxes"),
            ]
            keys += [
                ("2", "[2 Field]"),
                ("?", "Help: Field"),
                ("3", "[3 Winners]"),
                ("j", " 2 of "),
                ("k", " 1 of "),
            ]
            keys += [("4", "[4 Trials]"), ("?", "Help: Trials"), ("q", "diagnostic")]
            keys += [("~", ""), ("\r", "Trial "), ("q", "Ladder")] * (turn > REPEATS // 2)
            for key, text in [*keys, ("5", "[5 Bans]"), ("1", "[1 Fleet]")]:
                terminal.idle(rng.random() / 4)
                if key == "~":  # Enter means something only once the trials are there.
                    terminal.idle(2)
                    continue
                waits.append(1e3 * terminal.until(text, key))
        memory = psutil.Process(terminal.process.pid).memory_info().rss
    figures = (
        f"{each:.0f} ms"
        for each in (median(waits), sorted(waits)[len(waits) * 95 // 100], max(waits))
    )
    return ["{}x{}".format(*size), str(len(waits)), *figures, f"{memory / 1e6:.0f} MB"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each view's share of a core")
    parser.add_argument("--trials", type=int, default=1_000_000)
    options = parser.parse_args(arguments)
    with private_home() as folder:
        if options.seconds:
            with fleet_of(folder, 10, 10_000, 10) as field:
                rows = (small(folder, field, size, options.seconds) for size in SIZES)
                print_table(["10 boxes", "first frame", "a change, at most", *VIEWS], list(rows))
        if options.trials:
            with fleet_of(folder, 1000, options.trials, 100) as field:
                head = [
                    f"1,000 boxes, {options.trials:,} trials",
                    "keys",
                    "median",
                    "95%",
                    "longest",
                    "memory",
                ]
                print_table(head, [large(folder, field, size) for size in SIZES])


if __name__ == "__main__":
    main()
