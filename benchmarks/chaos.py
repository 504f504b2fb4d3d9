"""Real agents and a real Redis under seeded faults, and the invariants that must hold afterwards.

Each round has one fault of the server and one of an agent at once. An agent that has ended is
started again, as its unit would do.

Between rounds a ban is added or lifted. Afterwards each trial of each spool must be in the field
once, no box may have repeated itself, each config must count once, no good config may be refuted,
the bans must be as they were left, no two workers may have held one core, and no child may be left.
"""

import argparse
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random

import psutil

from benchmarks.harness import FLEET, Server, environment, passes_task, private_home, wait_until
from fleet.control.bans.store import BanStore
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms, submission_of, submit
from fleet.core.errors import FieldError
from fleet.field.address import parse_address
from fleet.field.codec import decode_all, fetch_all, read_log
from fleet.field.records import Ban, BanText, TrialRecord
from fleet.field.redis import RedisField
from fleet.field.sqlite import EmbeddedField
from tuner.backends.cpu import usable_cores
from tuner.core.config import key_of
from tuner.task.file import load_task

CASES = 20_000
SERVER_FAULTS = "killed", "paused", "emptied", "full", "well"
AGENT_FAULTS = "killed", "paused", "terminated", "rivalled", "well"
QUICK = {"mode": "isolated", "cache": "warm", "contended": "admit"}

# Before the kernel: a lock for each core, which two workers at once could not both get.
_WITNESS = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>
__attribute__((constructor)) static void witness(void) {
    if (getenv("WITNESSED")) return;
    setenv("WITNESSED", "1", 1);
    int file = open(getenv("CORE_FILE"), O_CREAT | O_RDWR | O_APPEND, 0600);
    if (flock(file, LOCK_EX | LOCK_NB)) dprintf(file, "two at once\\n");
}
"""


class Box:
    def __init__(self, folder: Path, core: int, url: str) -> None:
        self.name, self.home = f"box-{core}", folder / f"box-{core}"
        self.log, self.core_file = folder / f"{self.name}.log", folder / f"core-{core}"
        self._device = f"cpu:{core}"
        self._environment = environment(self.home, url) | {"CORE_FILE": str(self.core_file)}
        self._environment["FLEET_LOCK_DIR"] = str(folder / "locks")
        self.children: set[psutil.Process] = set()
        self.process = self.start(self.name)

    def start(self, name: str) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            command = [*FLEET, "agent", "--box", name, "--device", self._device]
            return subprocess.Popen(command, env=self._environment, stderr=log)

    def supervise(self) -> None:
        if self.process.poll() is not None:
            self.process = self.start(self.name)

    def end(self, number: int) -> int:
        with suppress(psutil.Error):
            self.children |= set(psutil.Process(self.process.pid).children(recursive=True))
        self.process.send_signal(number)
        return self.process.wait(60)

    def spools(self) -> Iterator[EmbeddedField]:
        for path in self.home.glob("spool/*.sqlite"):
            with closing(EmbeddedField(path)) as spool:
                yield spool


def trials_in(field: EmbeddedField | RedisField) -> list[TrialRecord]:
    pages = (page for search in field.searches() for page in read_log(field, search))
    return [record for page in pages for record in decode_all(TrialRecord, page)]


class Chaos:
    def __init__(self, folder: Path, seed: int, stack: ExitStack) -> None:
        self._rng = Random(seed)
        self._server = stack.enter_context(closing(Server(folder / "server")))
        # With no spool of its own: only the agents can bring back what the person wrote.
        self._field = stack.enter_context(closing(RedisField(parse_address(self._server.url))))
        source = passes_task(folder, CASES, 2000, "1 + CASE % 7") / "passes.c"
        source.write_text(_WITNESS + source.read_text())
        self._task = load_task(source.parent, timing=QUICK)
        self._submit(CASES)
        self._boxes = [Box(folder, core, self._server.url) for core in usable_cores()[:2]]
        for box in self._boxes:
            stack.callback(box.end, signal.SIGKILL)
        self._lifted: dict[str, bool] = {}
        self.faults: Counter[str] = Counter()
        self.breaches: list[str] = []
        self._settle(lambda: any(self._field.searches().values()), "the first trial")

    def rounds(self, longest_s: float) -> Iterator[None]:
        """Every fault comes once before any comes again."""
        while True:
            orders = [self._rng.sample(each, len(each)) for each in (SERVER_FAULTS, AGENT_FAULTS)]
            for of_server, of_agent in zip(*orders, strict=True):
                self._change_a_ban()
                self.faults.update([f"server {of_server}", f"agent {of_agent}"])
                with ExitStack() as mending:
                    self._harm_agent(of_agent, self._rng.choice(self._boxes), mending)
                    self._harm_server(of_server, mending)
                    time.sleep(self._rng.uniform(0.1, 1) * longest_s)
                self._settle(
                    self._all_at_work, f"recovery from server {of_server}, agent {of_agent}"
                )
                time.sleep(self._rng.uniform(0, longest_s / 4))
                yield

    def finish(self) -> dict[str, int]:
        self._submit(1)
        reader = FieldReader(self._field)
        self._settle(lambda: [t.state for t in reader.tasks()] == ["done"], "the search to end")
        self._settle(lambda: {b.state for b in reader.boxes()} == {"idle"}, "the agents to rest")
        self._expect({box.end(signal.SIGTERM) for box in self._boxes} == {0}, "SIGTERM ends agents")
        stored = trials_in(self._field)
        spooled = [[r for spool in box.spools() for r in trials_in(spool)] for box in self._boxes]
        ids, configs = (sorted(r.id for r in stored), {key_of(r.trial.config) for r in stored})
        self._expect(
            ids == sorted(r.id for own in spooled for r in own), "each trial is there once"
        )
        for own in spooled:
            self._expect(len({key_of(r.trial.config) for r in own}) == len(own), "no box repeats")
        counted = {len(reader.trials()), reader.tasks()[0].searches[0].tried}
        self._expect(counted == {len(configs)}, "each config counts once")
        self._expect(all(r.trial.time_ms for r in stored), "no good config is refuted")
        self._expect(len(reader.winners()) == 1, "there is a winner")
        bans = {ban.id: ban.lifted for ban in fetch_all(self._field, Ban)}
        self._expect(bans == self._lifted, "the bans are as they were left")
        for box in self._boxes:
            self._expect(not box.core_file.read_text(), "no two measure on one core")
            self._expect("Traceback" not in box.log.read_text(), "no agent fails")
            self._expect(not any(map(_is_alive, box.children)), "no child outlives its agent")
        return {
            "trials": len(stored),
            "made twice by twins that were apart": len(ids) - len(configs),
        }

    def _harm_server(self, fault: str, mending: ExitStack) -> None:
        server = self._server
        if fault in ("killed", "emptied"):
            server.kill()
            mending.callback(server.start, empty=fault == "emptied")
        elif fault == "paused":
            server.process.send_signal(signal.SIGSTOP)
            mending.callback(server.process.send_signal, signal.SIGCONT)
        elif fault == "full":
            server.client.config_set("maxmemory", 1)
            mending.callback(server.client.config_set, "maxmemory", 0)

    def _harm_agent(self, fault: str, box: Box, mending: ExitStack) -> None:
        if fault == "killed":
            box.end(signal.SIGKILL)
        elif fault == "terminated":
            self._expect(box.end(signal.SIGTERM) == 0, "SIGTERM ends agents")
        elif fault == "paused":
            box.process.send_signal(signal.SIGSTOP)
            mending.callback(box.process.send_signal, signal.SIGCONT)
        elif fault == "rivalled":
            rival = box.start("rival")
            mending.callback(lambda: self._expect(rival.wait(60) == 3, "a rival is refused"))

    def _change_a_ban(self) -> None:
        """The faults go on once one agent has read it, as nothing else keeps it."""
        store = BanStore(self._field)
        if (
            standing := [ban for ban in store.bans() if not ban.lifted]
        ) and self._rng.random() < 0.6:
            ban = store.lift(self._rng.choice(standing))
        else:
            ban = store.add(
                BanText(f"CASE % 97 == {self._rng.randrange(1, 97)}", "passes", "chaos")
            )
        self._lifted[ban.id] = ban.lifted
        self._settle(
            lambda: any(ban in fetch_all(s, Ban) for box in self._boxes for s in box.spools()),
            "an agent to hear of a ban",
        )

    def _all_at_work(self) -> bool:
        """Each has delivered a trial since the faults were repaired."""
        lengths = self._field.searches().items()
        pages = (self._field.read(search, max(0, length - 50), 50) for search, length in lengths)
        latest = (record for page in pages for record in decode_all(TrialRecord, page))
        return len({r.box for r in latest if r.at > self._mended_at}) == len(self._boxes)

    def _settle(self, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            time.sleep(0.1)
            for box in self._boxes:
                box.supervise()
            with suppress(FieldError):
                return condition()
            return False

        self._mended_at = time.time()
        wait_until(holds, what)

    def _submit(self, budget: int) -> None:
        submit(self._field, self._task, submission_of(self._task, Terms(budget, "random")))

    def _expect(self, holds: bool, invariant: str) -> None:
        self.breaches += [invariant] * (not holds)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    with private_home() as folder, ExitStack() as stack:
        chaos, until = Chaos(folder, options.seed, stack), time.monotonic() + 60 * options.minutes
        next(_ for _ in chaos.rounds(longest_s=15) if time.monotonic() > until)
        figures = chaos.finish()
    for name, count in [*sorted(chaos.faults.items()), *figures.items()]:
        print(f"{count:6} {name}")
    if chaos.breaches:
        sys.exit(f"These do not hold: {'; '.join(chaos.breaches)}.")
    print("Every invariant holds.")


if __name__ == "__main__":
    main()
