"""Runs a small fleet on this machine, in a temporary folder."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms, submission_of, submit
from fleet.core.errors import FieldError
from fleet.core.processes import start_child
from fleet.field.address import parse_address
from fleet.field.base import Field
from fleet.field.records import Progress
from fleet.field.redis import RedisField
from fleet.field.sqlite import EmbeddedField
from fleet.ops.server import INSTALL, find_server, prepare_server
from tuner.backends.cpu import usable_cores
from tuner.task.task import Task

# A small transformer's products: one token at a time, batches of them, and a prompt.
WORKLOAD = [
    {"M": m, "N": n, "K": k, "calls": calls}
    for m, calls in [(1, 2000), (8, 300), (32, 100), (128, 30)]
    for n, k in [(768, 256), (256, 1024)]
]
TOTAL = 100
DISPATCH_CONFIGS = 3
MAX_AGENTS = 4
POLL_S = 0.5
START_LIMIT_S = 20
STOP_LIMIT_S = 10
_FLEET = [sys.executable, "-P", "-m", "fleet"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Demo:
    field: Field
    agents: list[subprocess.Popen[bytes]]
    logs: list[Path]
    environment: dict[str, str]

    def searches(self) -> Sequence[Progress]:
        return FieldReader(self.field).tasks()[0].searches

    def watch(self, stop: threading.Event, on_progress: Callable[[Progress], None]) -> None:
        """Waits until the agents finish or `stop` is set."""
        while not self.is_over() and not stop.wait(POLL_S):
            for search in self.searches():
                on_progress(search)

    def show(self, stop: threading.Event) -> None:
        """Runs the dashboard until it is closed, which sets `stop`, or every agent has failed.

        Once the search has ended, it asks for a dispatch.
        """
        reader = FieldReader(self.field)
        with ExitStack() as stack:
            # In its own process, since Textual can hang on a closed terminal and the demo must not.
            command = [*_FLEET, "tui", "--view", "workload"]
            dashboard = stack.enter_context(_process(command, env=self.environment))
            has_asked = False
            while dashboard.poll() is None and not self.is_over() and not stop.wait(POLL_S):
                if not has_asked and (done := [t for t in reader.tasks() if t.state == "done"]):
                    stack.enter_context(self._dispatching(done[0].submission.name))
                    has_asked = True
        if not self.is_over():
            stop.set()

    def _dispatching(self, task: str) -> AbstractContextManager[object]:
        home = Path(self.environment["FLEET_HOME"])
        options = ["--to", str(home / "dispatch.json"), f"--configs={DISPATCH_CONFIGS}"]
        command = [*_FLEET, "dispatch", task, *options]
        return _in_background(command, home / "dispatch.log", self.environment)

    def is_over(self) -> bool:
        return all(agent.poll() is not None for agent in self.agents)

    def failures(self) -> list[tuple[int, str]]:
        """The exit status and the last line of each agent that has failed."""
        return [
            (agent.returncode, file.read_text(errors="replace").strip().rpartition("\n")[2])
            for agent, file in zip(self.agents, self.logs, strict=True)
            if agent.poll()
        ]


@contextmanager
def running_demo(task: Task, terms: Terms, stays: bool = False) -> Iterator[Demo]:
    """If it `stays`, the agents wait for more work when they are done, such as a ban brings."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet-demo-")))
        field, url = _start_field(home, stack)
        stack.enter_context(closing(field))
        submit(field, task, submission_of(task, terms))
        environment = os.environ | {"FLEET_HOME": str(home), "FLEET_URL": url}
        cores = usable_cores()[:MAX_AGENTS]
        logs = [home / f"core-{core}.log" for core in cores]
        agents = []
        for core, file in zip(cores, logs, strict=True):
            options = ["--box", f"core-{core}", "--device", f"cpu:{core}"]
            command = [*_FLEET, "agent", *options, *([] if stays else ["--until-idle"])]
            agents.append(stack.enter_context(_in_background(command, file, environment)))
        log.info("Submitted %s, and started an agent on each of %d cores.", task.name, len(cores))
        yield Demo(field, agents, logs, environment)


def _start_field(home: Path, stack: ExitStack) -> tuple[Field, str]:
    if find_server() is None:
        log.warning("No Redis server here, so the demo uses the embedded field. %s", INSTALL)
        return EmbeddedField(home / "field.sqlite"), ""
    server, output = prepare_server(home, port=0), home / "redis.log"
    stack.callback(os.close, server.lock)
    process = stack.enter_context(_in_background(server.command, output, server.environment))
    deadline = time.monotonic() + START_LIMIT_S
    while process.poll() is None and time.monotonic() < deadline:
        try:
            field = RedisField(parse_address(server.url))
        except FieldError:
            time.sleep(0.05)
        else:
            log.info("Started Redis at %s.", server.url)
            return field, server.url
    raise FieldError(f"{server.command[0]} did not start: {output.read_text().strip()[-300:]}")


@contextmanager
def _in_background(
    command: list[str], output: Path, environment: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a process in its own session. Only the demo gets Ctrl-C, and stops all in order."""
    with output.open("wb") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        with _process(command, env=environment, start_new_session=True, **streams) as process:
            yield process


@contextmanager
def _process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    process = start_child(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(STOP_LIMIT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
