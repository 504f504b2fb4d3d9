"""What tests share: waiting, tasks written on the spot, the `fleet` command and a Redis server."""

import json
import logging
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import psutil
import pytest
import redis

from fleet.cli import main
from fleet.core.errors import FieldError
from fleet.field import open_field
from fleet.field.codec import warn_once
from fleet.ops.server import INSTALL, config_file, find_server
from fleet.terminal.logs import HANDLER
from tuner.backends.cpu import usable_cores

COMMAND = sys.executable, "-P", "-m", "fleet"
ROOT = Path(__file__).parent.parent
SCALE = ROOT / "examples" / "scale"
FAULTY = ROOT / "tests" / "tasks" / "faulty"
CONTRACT = ROOT / "tests" / "tasks" / "contract"
EQUAL = ROOT / "tests" / "tasks" / "equal"

# The least timing there is, and none refused: these tests must pass on a loaded machine.
QUICK = {"mode": "isolated", "cache": "warm", "contended": "admit"}
QUICK_FLAGS = [part for word in QUICK.values() for part in ("--timing", word)]

ARGS = """[
  { name = "y", role = "out", type = "float32", shape = ["N"] },
  { name = "x", role = "in", type = "float32", shape = ["N"] },
  { name = "n", type = "int32", value = "N" },
]"""
DOUBLE = "for (int i = 0; i < n; i++) y[i] = 2 * x[i];"
HEADERS = "".join(f"#include <{h}.h>\n" for h in ("signal", "stdio", "stdlib", "time", "unistd"))
# Burns CPU time, which load on the machine can stretch but never shrink.
BURN = """
static void burn(double ms) {
    clock_t end = clock() + ms * CLOCKS_PER_SEC / 1000;
    while (clock() < end) {}
}
"""


def wait_for(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return result


def write_task(
    folder,
    body=DOUBLE,
    knobs="MODE = [0, 1, 2]",
    top="",
    tables="",
    kernel="",
    *,
    name="t",
    before="",
    args=ARGS,
    signature="float *y, float *x, int n",
    reference="def ref(x):\n    return {'y': 2 * x}\n",
    shapes="[{ N = 1000 }]",
    timing=QUICK,
):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "k.c").write_text(f"{HEADERS}{BURN}{before}\nvoid k({signature}) {{\n{body}\n}}\n")
    (folder / "ref.py").write_text(reference)
    settings = "".join(f'{key} = "{word}"\n' for key, word in timing.items())
    (folder / "task.toml").write_text(
        f'name = "{name}"\nreference = "ref.py:ref"\nshapes = {shapes}\nargs = {args}\n{top}\n'
        f'[knobs]\n{knobs}\n[timing]\n{settings}{tables}\n[kernel.c]\nsource = "k.c"\n{kernel}\n'
    )
    return folder


def blocks_at(mode, folder):
    """A kernel body that, for this mode, waits for as long as `folder/block` exists."""
    (folder / "block").touch()
    return (
        f'if (MODE == {mode}) {{ fclose(fopen("{folder}/reached", "w"));'
        f'while (!access("{folder}/block", F_OK)) usleep(1000); }} {DOUBLE}'
    )


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def logging_cc(folder, extra=""):
    """A `cc` that notes each of its calls, and first runs `extra`. Gives it and its log."""
    script, log = folder / "logging-cc", folder / "cc.log"
    script.write_text(f'#!/bin/sh\necho "$*" >> "{log}"\n{extra}\nexec cc "$@"\n')
    script.chmod(0o755)
    return script, log


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def needs(*command):
    """Skips the test where this cannot be run, as where namespaces are not allowed."""
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"cannot run: {' '.join(command)}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    """Whether the server is up, be it only to refuse."""
    try:
        open_field(url).close()
    except FieldError as error:
        return "cannot reach" not in str(error) or "certificate" in str(error)
    return True


def needs_two_cores():
    if len(cores := usable_cores()) < 2:
        pytest.skip("twin boxes need two cores")
    return [f"cpu:{core}" for core in cores[:2]]


def start_up_variables(environment):
    """The variables that Python reads only once."""
    prefixes = "PYTHON", "LC_", "LANG", "LD_", "TZ", "TMPDIR"
    return {name: value for name, value in environment.items() if name.startswith(prefixes)}


AT_START_UP = start_up_variables(os.environ)


def can_run_in_process(words, environment):
    """`serve` and a password in a URL call exec, `hold` forks, and signals need the main thread."""
    return (
        (words in (["hold"], ["hold", "--json"]) or not {"serve", "hold"} & set(words))
        and not any(re.search(r"://.*(:.*@|password=)", word) for word in words)
        and start_up_variables(os.environ | environment) == AT_START_UP
        and threading.current_thread() is threading.main_thread()
    )


def run_in_process(words, environment):
    """Calls `main` as a new process would, and then restores all that it may have changed."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        with ExitStack() as stack:
            redirect(stack, "stdin", 0, stack.enter_context(Path(os.devnull).open()))
            redirect(stack, "stdout", 1, out)
            redirect(stack, "stderr", 2, err)
            stack.callback(set_environment, dict(os.environ))
            os.environ.update(environment)
            stack.enter_context(mock.patch.object(sys, "argv", ["fleet", *words]))
            stack.enter_context(mock.patch.dict(vars(HANDLER)))
            for logger in map(logging.getLogger, ["fleet", "tuner"]):
                stack.enter_context(mock.patch.multiple(logger, handlers=[], propagate=False))
                stack.callback(logger.setLevel, logger.level)
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                stack.callback(signal.signal, number, signal.getsignal(number))
            warn_once.cache_clear()
            stack.callback(warn_once.cache_clear)
            status = 0
            try:
                main()
            except SystemExit as stop:
                status = stop.code or 0
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), err.read())


def redirect(stack, name, descriptor, file):
    """Redirects both the stream of `sys` and the descriptor, which child processes inherit."""
    stack.callback(os.close, saved := os.dup(descriptor))
    stack.callback(os.dup2, saved, descriptor)
    os.dup2(file.fileno(), descriptor)
    errors = "backslashreplace" if name == "stderr" else "surrogateescape"
    mode = "r" if name == "stdin" else "w"
    stream = stack.enter_context(os.fdopen(descriptor, mode, 1, errors=errors, closefd=False))
    stack.enter_context(mock.patch.object(sys, name, stream))


def set_environment(variables):
    """Never empties `os.environ` on the way, since other threads may be reading it."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def checked(done, status):
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


class Fleet:
    """Runs the `fleet` command. Keyword arguments in capitals are environment variables.

    `fleet(...)` and `fleet.json(...)` run in this process, unless only a new one can run the
    command. `process`, `start` and `shell` always start a process.
    """

    def __init__(self, folder):
        self._folder = folder
        self._started = []

    def start(self, *words, command=COMMAND, **environment):
        log = self._folder / f"stderr-{len(self._started)}"
        with log.open("w") as stderr:
            process = subprocess.Popen(
                [*map(str, command), *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                env=os.environ | {key: str(value) for key, value in environment.items()},
            )
        process.log = log
        self._started.append(process)
        return process

    def finish(self, process, status=0):
        out = process.communicate(timeout=200)[0]
        err = process.log.read_text()
        done = subprocess.CompletedProcess(process.args, process.returncode, out, err)
        return checked(done, status)

    def process(self, *words, status=0, **environment):
        return self.finish(self.start(*words, **environment), status)

    def __call__(self, *words, status=0, command=COMMAND, **environment):
        words = list(map(str, words))
        environment = {key: str(value) for key, value in environment.items()}
        if command == COMMAND and can_run_in_process(words, environment):
            return checked(run_in_process(words, environment), status)
        return self.process(*words, status=status, command=command, **environment)

    def shell(self, script, folder, status=0):
        """With this Python and its `fleet` first on the path, as in a user's environment."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        lines = f"cd {shlex.quote(str(folder))}\n{script}"
        return self.finish(self.start("-ec", lines, command=["sh"], PATH=path), status)

    def json(self, *words, status=0, **environment):
        return json.loads(self(*words, "--json", status=status, **environment).stdout)

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()


class RedisServer:
    """The real server with the project's `redis.conf`, on a socket of its own."""

    def __init__(self):
        self._program = find_server() or pytest.fail(f"The tests need Redis. {INSTALL}")
        # Not under pytest's folder, whose path can be too long for a socket.
        self._folder = Path(tempfile.mkdtemp(prefix="fleet-test-", dir="/tmp"))
        self.url = f"unix://{self._folder}/socket"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self, empty=False, more=()):
        if empty:
            shutil.rmtree(self._folder / "appendonlydir")
        self._is_slowed = "--key-load-delay" in more
        options = ["--port", "0", "--unixsocket", self._folder / "socket", "--dir", self._folder]
        self._process = subprocess.Popen(
            [self._program, config_file(), *options, *more],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"LC_ALL": "C"},
        )
        wait_for(self._answers)

    def signal(self, number):
        self._process.send_signal(number)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def close(self):
        self.client.close()
        self.kill()
        shutil.rmtree(self._folder)

    def _answers(self):
        assert self._process.poll() is None, "Redis did not start"
        try:
            return self.client.ping()
        except redis.RedisError as error:
            return self._is_slowed and isinstance(error, redis.BusyLoadingError)
