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
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import median

import psutil

from benchmarks.harness import FLEET, Server, environment, private_home, wait_until
from benchmarks.scale import SHAPE, fill
from benchmarks.scores import print_table
from fleet.control.tasks import Terms, submission_of, submit
from fleet.field.address import parse_address
from fleet.field.base import Entry, Holder
from fleet.field.codec import encode, fetch_all, store
from fleet.field.records import (
    BasinSummary,
    Decision,
    Presence,
    Progress,
    Subject,
    TrialRecord,
    WinnerRecord,
)
from fleet.field.redis import RedisField
from tuner.core.config import key_of
from tuner.core.trial import Trial, Verdict, Winner
from tuner.task.file import load_task, load_tasks

SIZES = (80, 24), (200, 60)
VIEWS = "Fleet", "Field", "Winners", "Trials", "Bans"
WORKLOAD_SIZES = (80, 24), (160, 48)
SHAPES = 40, 2000
DEVICES = 2
SECONDS_PER_TRIAL = 2
REPEATS = 10
_ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$ ]*[a-zA-Z]")


class Terminal:
    def __init__(
        self, home: Path, url: str, size: tuple[int, int], checkout: Path | None = None
    ) -> None:
        self._ours, theirs = os.openpty()
        self.drawn = b""
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        env = environment(home, url) | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        env |= {"PYTHONPATH": str(checkout.absolute())} if checkout else {}
        self.process = subprocess.Popen(
            [*FLEET, "tui"], env=env, preexec_fn=lambda: os.login_tty(theirs), pass_fds=[theirs]
        )
        os.close(theirs)

    def until(self, text: str, keys: str = "") -> float:
        """The seconds from now, when the keys are pressed, until the text has been drawn."""
        started, self.drawn = time.monotonic(), b""
        os.write(self._ours, keys.encode())
        while text.encode() not in _ESCAPES.sub(b"", self.drawn):
            if not select.select([self._ours], [], [], 30)[0] or time.monotonic() > started + 30:
                raise TimeoutError(f"{text!r} never came after {keys!r}")
            self.drawn += os.read(self._ours, 1 << 16)
        return time.monotonic() - started

    def idle(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while select.select([self._ours], [], [], max(0, until - time.monotonic()))[0]:
            os.read(self._ours, 1 << 16)

    def share(self, text: str, keys: str, seconds: float) -> str:
        """The share of a core that it takes in the view that the keys open."""
        process = psutil.Process(self.process.pid)
        self.until(text, keys)
        self.idle(2)
        process.cpu_percent()
        self.idle(seconds)
        return f"{process.cpu_percent():.1f}%"

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


def _work(url: str, boxes: int, moves: bool) -> None:
    """Each box ticks every second, and up to ten searches get a trial every other second.

    In a workload, a box takes another shape at each tick.
    """
    field, rng = RedisField(parse_address(url)), Random(0)
    searches, task = fetch_all(field, Progress), load_task("gemm", [SHAPE])
    configs, started = list(task.space("c", SHAPE).walk(rng)), time.monotonic()
    for turn in count():
        time.sleep(max(0, started + turn / boxes - time.monotonic()))
        at, config, name = turn % boxes, rng.choice(configs), f"box-{turn % boxes:04}"
        place = rng.randrange(len(searches)) if moves else at % len(searches)
        search, basin = searches[place], task.basin_of(config)
        shape = search.subject.shape
        presence = Presence(
            name,
            name,
            at,
            search.subject.device,
            "cpu",
            "searching",
            "",
            "gemm",
            shape,
            basin,
            "auto",
            search.tried,
            2 * search.tried,
            rng.random(),
        )
        choices = [Decision("gemm", shape, basin, rng.random() / 9, 0.001, 0.001)] * 3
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
            searches[place] = replace(search, tried=search.tried + 1)
            store(field, key, searches[place])


def fill_workload(field: RedisField, shapes: int) -> None:
    """A workload of gemm halfway through. Each search has ten trials, and every other a winner."""
    rng, started = Random(0), time.time() - 3600
    sizes = (
        {"M": 16 + at // 8, "N": 256 << at % 4, "K": 256 << at % 8 // 4} for at in range(shapes)
    )
    (task,) = load_tasks(
        ["gemm"], [each | {"calls": 1 + 10**4 // rng.randint(1, 10**4)} for each in sizes]
    )
    submit(field, task, run := submission_of(task, Terms(1000, total=20 * shapes)))
    configs = list(islice(task.space("c", SHAPE).walk(rng), 100))
    for at, shape in enumerate(task.spec.shapes * DEVICES):
        key, device = f"{at:024}", f"Device {at // shapes}"
        subject = Subject(key, "gemm", "c", run.kernels["c"], shape, device, 1)
        costs = sorted((1 + rng.random() for _ in range(10)), reverse=True)
        dates = sorted(started + 3600 * rng.random() ** 3 for _ in costs)
        trials = [
            Trial(c, "model", {"time_ms": ms})
            for c, ms in zip(rng.sample(configs, 10), costs, strict=True)
        ]
        records = [
            TrialRecord(f"{at:08}{n:024}", key, run.run, "box", dates[n], t)
            for n, t in enumerate(trials)
        ]
        field.append([Entry(r.id, key, key_of(r.trial.config), encode(r)) for r in records])
        progress = Progress(
            subject,
            run.run,
            tried=10,
            total=1000,
            elapsed_s=3600 / shapes,
            best=trials[-1],
            fastest_ms=costs[-1],
            basins=[BasinSummary(task.basin_of(t.config), 1, t.cost) for t in trials],
            curve=list(enumerate(costs, 1))[::3],
            bests=list(zip(dates, costs, strict=True))[::3],
            expected_gain=rng.random() / 5,
        )
        store(field, key, progress)
        if at % 2:
            times = costs[-1], 2 / costs[-1], None, task.baseline("c", shape) or {}, 2
            winner = Winner(trials[-1].config, Verdict.FASTER, *times, [], 9)
            store(field, key, WinnerRecord(subject, run.run, "box", dates[-1], winner))


@contextmanager
def fleet_of(
    folder: Path, boxes: int, trials: int = 0, searches: int = 0, shapes: int = 0
) -> Iterator[RedisField]:
    with closing(Server(folder / f"server-{boxes}-{shapes}")) as server:
        field = RedisField(parse_address(server.url))
        fill_workload(field, shapes) if shapes else fill(field, trials, searches)
        wait_until(lambda: not server.client.info()["aof_rewrite_in_progress"], "its log")
        worker = multiprocessing.Process(
            target=_work, args=(server.url, boxes, shapes > 0), daemon=True
        )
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
        shares = [
            terminal.share(f"[{n} {view}]" if n > 1 else "box-", str(n), seconds)
            for n, view in enumerate(VIEWS, 1)
        ]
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
    return ["{}x{}".format(*size), str(len(waits)), *_figures(waits), f"{memory / 1e6:.0f} MB"]


def _figures(waits_ms: list[float]) -> list[str]:
    figures = median(waits_ms), sorted(waits_ms)[len(waits_ms) * 95 // 100], max(waits_ms)
    return [f"{each:.0f} ms" for each in figures]


def workload(
    folder: Path, field: RedisField, shapes: int, size: tuple[int, int], seconds: float
) -> list[str]:
    """The first frame has the boxes. `all read` ends when the task's row has come too."""
    firsts, wholes, waits, rng = [], [], [], Random(0)
    for _ in range(REPEATS // 2):
        with closing(Terminal(folder, field.name, size)) as terminal:
            started = time.monotonic()
            firsts.append(terminal.until("box-0001"))
            if b"0 Workload" not in _ESCAPES.sub(b"", terminal.drawn):
                terminal.until("0 Workload")
            wholes.append(time.monotonic() - started)
    keys = [("0", "[0 Workload]"), ("j", f" 2 of {shapes:,}"), ("d", "shapes on Device 1")]
    keys += [("G", f"{shapes:,} of {shapes:,}"), ("d", "shapes on Device 0"), ("g", " 1 of ")]
    keys += [("\r", "[2 Field]"), ("t", "Go to a task"), ("1", "> 1"), ("7", "> 17")]
    keys += [("\r", "Choices"), ("3", "[3 Winners]"), ("j", " 2 of "), ("k", " 1 of ")]
    keys += [("4", "[4 Trials]"), ("5", "[5 Bans]"), ("1", "[1 Fleet]")]
    with closing(Terminal(folder, field.name, size)) as terminal:
        terminal.until("0 Workload")
        for key, text in keys * (REPEATS // 2):
            terminal.idle(rng.random() / 4)
            waits.append(1e3 * terminal.until(text, key))
        views = enumerate(["Workload", *VIEWS])
        shares = [terminal.share(f"[{n} {view}]", str(n), seconds) for n, view in views]
        memory = psutil.Process(terminal.process.pid).memory_info().rss
    times = f"{median(firsts):.2f} s", f"{median(wholes):.2f} s", *_figures(waits)
    return [f"{shapes:,}", "{}x{}".format(*size), *times, *shares, f"{memory / 1e6:.0f} MB"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each view's share of a core")
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--shapes", type=int, nargs="*", default=SHAPES, help="of each workload")
    options = parser.parse_args(arguments)
    with private_home() as folder:
        if options.seconds:
            with fleet_of(folder, 10, 10_000, 10) as field:
                rows = [small(folder, field, size, options.seconds) for size in SIZES]
                print_table(["10 boxes", "first frame", "a change, at most", *VIEWS], rows)
        rows = []
        for shapes in options.shapes if options.seconds else ():
            with fleet_of(folder, 10, shapes=shapes) as field:
                rows += [
                    workload(folder, field, shapes, each, options.seconds)
                    for each in WORKLOAD_SIZES
                ]
        if rows:
            head = ["shapes", "10 boxes", "first frame", "all read", "a key", "95%", "longest"]
            print_table([*head, "Workload", *VIEWS, "memory"], rows)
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
