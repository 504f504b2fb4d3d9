"""One Redis under many agents' ticks, and a field that holds a million trials.

The ticks are real heartbeats, each on its own connection, but all in this process and without
spools. The agent that joins and `fleet status` are real commands.

Each tick has four choices in its presence and watches four searches. Bytes are both ways, and a
ban's delay is the longest of five. The trials are in 100 searches of one task, of which one is the
joining agent's own. Times are medians of five, from the start of the process.
"""

import argparse
import heapq
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random
from statistics import median

import psutil

from benchmarks.harness import FLEET, Server, environment, private_home, wait_until
from benchmarks.scores import print_table
from fleet.agent.heartbeat import Heartbeat
from fleet.agent.link import Link
from fleet.agent.probes import Load
from fleet.agent.work import work_of
from fleet.control.bans.store import BanStore
from fleet.control.tasks import Terms, submission_of, submit
from fleet.core.clock import WallClock
from fleet.field.address import parse_address
from fleet.field.base import Entry, Holder, Position
from fleet.field.codec import encode, store
from fleet.field.records import (
    BanText,
    BasinSummary,
    Decision,
    Listing,
    Presence,
    Progress,
    TrialRecord,
    WinnerRecord,
)
from fleet.field.redis import RedisField
from tuner.backends.devices import find_device
from tuner.core.config import key_of
from tuner.core.trial import Trial, Verdict, Winner
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

FLEETS = 10, 100, 1000
DEVICES = 4
BASINS = 32
TICKS_PER_MOVE = 3
BANS = 5
REPEATS = 5
CONFIG = {"MR": 6, "NV": 2, "MC": 96, "KC": 256, "NC": 2048, "UNROLL": 4, "PREFETCH": True}
MAX_CONFIGS = 8000
SHAPE = {"M": 64, "N": 64, "K": 64}


class Schedule(WallClock):
    """Runs every heartbeat in the caller's thread, spread evenly over the second."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._ticks: list[Callable[[], None]] = []
        self._due: list[tuple[float, int]] = []

    def every(self, period_s: float, tick: Callable[[], None]) -> Callable[[], None]:
        self._ticks.append(tick)
        return lambda: None

    def run(self, before: Callable[[int], None], is_over: Callable[[], bool]) -> int:
        self._due = self._due or [(self.now() + at / self._count, at) for at in range(self._count)]
        ticks = 0
        while not is_over():
            due, at = self._due[0]
            time.sleep(max(0, due - self.now()))
            heapq.heapreplace(self._due, (due + 1, at))
            before(at)
            self._ticks[at]()
            ticks += 1
        return ticks


def ticking(folder: Path, count: int, seconds: float) -> list[object]:
    rng, clock, arenas = Random(0), Schedule(count), [f"{at:012}" for at in range(DEVICES)]
    choices = [Decision("gemm", SHAPE, {"MR": 6, "NV": 2}, 0.1, 0.05, 0.01)] * 4
    with closing(Server(folder / f"server-{count}")) as server, ExitStack() as stack:
        beats = []
        for at in range(count):
            field = stack.enter_context(closing(RedisField(parse_address(server.url))))
            field.remote = False
            holder = Holder(f"box-{at:04}", f"{at:032}", f"{at:024}")
            idle = Presence(holder.box, holder.box, at, f"Device {at % DEVICES}", "cpu")
            link = Link(field, holder, clock)
            beats.append(Heartbeat(link, idle, lambda: Load(0.9, 0.1)))
            beats[-1].watched = arenas

        def move(at: int) -> None:
            if at not in moved or rng.randrange(TICKS_PER_MOVE) == 0:
                moved.add(at)
                spot = Position(arenas[at % DEVICES], 1 + rng.randrange(BASINS))
                where = {"task": "gemm", "shape": SHAPE, "basin": choices[0].basin}
                beats[at].publish(spot, state="searching", choices=choices, config=CONFIG, **where)

        def run_for(seconds: float) -> int:
            until = clock.now() + seconds
            return clock.run(move, lambda: clock.now() > until)

        def spent() -> tuple[float, int]:
            stats = server.client.info("stats")
            traffic = stats["total_net_input_bytes"] + stats["total_net_output_bytes"]
            return sum(psutil.Process(server.process.pid).cpu_times()[:4]), traffic

        moved: set[int] = set()
        run_for(2)
        before, started = spent(), clock.now()
        ticks = run_for(seconds)
        (cpu_s, traffic), took_s = (
            (b - a for a, b in zip(before, spent(), strict=True)),
            clock.now() - started,
        )
        delays_s = []
        for number in range(1, BANS + 1):
            started, unaware = clock.now(), list(beats)
            BanStore(field).add(BanText(f"MR == {number}", "gemm", "scale"))

            def all_know(unaware: list[Heartbeat] = unaware, number: int = number) -> bool:
                while unaware and len(unaware[-1].bans) == number:
                    unaware.pop()
                return not unaware

            clock.run(move, all_know)
            delays_s.append(clock.now() - started)
            run_for(rng.random())
    return [
        count,
        f"{ticks / took_s:.0f}",
        traffic // ticks,
        f"{cpu_s / took_s:.1%}",
        f"{max(delays_s):.2f} s",
    ]


def fill(field: RedisField, trials: int, searches: int) -> str:
    """Searches of the built-in gemm on so many devices. Gives the key of this machine's."""
    task, device = (
        load_task("gemm", [SHAPE]),
        find_device("cpu:0" if hasattr(os, "sched_getaffinity") else None),
    )
    submit(field, task, submission := submission_of(task, Terms(trials)))
    with closing(Workspace(task, SHAPE, device, None)) as workspace:
        own = replace(work_of(submission, SHAPE, device).subject, key=workspace.key)
    rng, space = Random(0), task.space(device.backend, SHAPE)
    legal = list(islice(space.walk(rng), 1, MAX_CONFIGS))
    costs = {"static": 0.3, "correctness": 0.01, "timing": 0.1}
    for at in range(searches):
        subject = replace(own, key=f"{at:024}", device=f"Device {at}") if at else own
        made = [
            Trial(
                c, "model", {"time_ms": 1 + rng.random()}, None, 1, 9, 99, {"code_bytes": 1}, costs
            )
            for c in legal[: len(legal) // 2]
        ]
        for start in range(0, trials // searches, 1000):
            numbers = range(start, start + 1000)
            records = (
                TrialRecord(f"{at:08}{n:024}", subject.key, "run", "box", n, made[n % len(made)])
                for n in numbers
            )
            field.append(
                [Entry(r.id, r.search, key_of(r.trial.config), encode(r)) for r in records]
            )
        basins = {key_of(b := task.basin_of(t.config)): BasinSummary(b, 9, 1.0) for t in made}
        store(
            field,
            subject.key,
            Progress(
                subject,
                submission.run,
                best=made[0],
                basins=[*basins.values()],
                tried=trials // searches,
                curve=[(2**n, 2 - n / 13) for n in range(13)],
            ),
        )
        baseline = task.baseline(device.backend, SHAPE) or made[1].config
        won = Winner(made[at].config, Verdict.FASTER, 1, 2, (1.9, 2.1), baseline, 2, [], 9)
        if at:
            store(field, subject.key, WinnerRecord(subject, "run", "box", time.time(), won))
        field.put(f"{Listing.KIND}:gemm", subject.key, encode(Listing(subject)))
    return own.key


def stored(folder: Path, trials: int, searches: int) -> list[list[object]]:
    with closing(Server(folder / "server")) as server:
        field = RedisField(parse_address(server.url))
        own, env = fill(field, trials, searches), environment(folder / "home", server.url)
        wait_until(lambda: not server.client.info()["aof_rewrite_in_progress"], "its log")
        found: dict[str, list[tuple[float, float]]] = {}

        def note(what: str, peak_bytes: float) -> None:
            found.setdefault(what, []).append((time.monotonic() - started, peak_bytes / 1e6))

        for _ in range(REPEATS):
            started, peak = time.monotonic(), 0
            with subprocess.Popen([*FLEET, "status"], env=env, stdout=subprocess.DEVNULL) as status:
                while status.poll() is None:
                    peak = max(peak, psutil.Process(status.pid).memory_info().rss)
                    time.sleep(0.01)
            note("`fleet status` answers", peak)
            before, started = field.searches()[own], time.monotonic()
            command = [*FLEET, "agent", "--box", "new", "--device", "cpu:0"]
            with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as agent:
                memory = psutil.Process(agent.pid).memory_info
                wait_until(field.boxes, "the agent to join")
                note("an agent holds its box", memory().rss)
                wait_until(lambda n=before: field.read(own, n, 1), "its first trial")
                note("and has made its first trial", memory().rss)
                agent.send_signal(signal.SIGTERM)
        print(f"\nThe server holds {server.client.info()['used_memory'] / 1e6:.0f} MB.")
        field.close()
    return [
        [what, f"{median(s for s, _ in each):.2f} s", f"{max(mb for _, mb in each):.0f} MB"]
        for what, each in found.items()
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--searches", type=int, default=100)
    options = parser.parse_args(arguments)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * FLEETS[-1]), hard))
    with private_home() as folder:
        if options.seconds:
            head = ["agents", "ticks a second", "bytes a tick", "of a core", "a ban reaches all in"]
            print_table(head, (ticking(folder, count, options.seconds) for count in FLEETS))
        if options.trials:
            rows = stored(folder, options.trials, options.searches)
            print_table([f"with {options.trials:,} trials", "after", "memory"], rows)


if __name__ == "__main__":
    main()
