import compileall
import re
import shutil
import signal
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

import pytest

from fleet.control.reader import FieldReader
from fleet.field import open_field
from fleet.field.codec import warn_once
from tests.kernels import outcomes, write_kernel
from tests.support import Fleet, RedisServer
from tests.toolchains import OnGpus, lacks, needs_compiler, selector_for, stand_in  # noqa: F401
from tuner.backends.base import Device
from tuner.backends.devices import find_device
from tuner.measure.ladder import Ladder
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

TASK_FILES = re.compile(r"(families/\w+|probe)/reference\.py$")
_find_gpu = cache(find_device)  # Each survey starts a driver in a new process.


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Use this machine's GPUs, and no stand-in.")
    parser.addoption("--all-toolchains", action="store_true", help="Fail where one is missing.")
    parser.addoption("--device", action="append", default=[], help="With --gpu: only this one.")
    parser.addoption(
        "--faults", action="store_true", help="With --gpu: fault and hang kernels too."
    )


def pytest_configure(config):
    # A script's background job ignores Ctrl-C, and every child process would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Under PYTHONDONTWRITEBYTECODE, each of thousands of child processes would compile these.
    for package in "fleet", "tuner", "tui":
        compileall.compile_dir(config.rootpath / package, rx=TASK_FILES, quiet=2)
    config.addinivalue_line("markers", "faults: its kernel faults or hangs on purpose")
    if config.getoption("--gpu"):
        config.pluginmanager.register(OnGpus())


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    """No test sees the user's field, waits for their agent, or takes their GPU."""
    monkeypatch.setenv("FLEET_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FLEET_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setenv("FLEET_BACKENDS", "c,command")
    monkeypatch.setenv("FLEET_PROGRESS", "off")  # Its lines depend on the machine's load.
    warn_once.cache_clear()
    for name in "FLEET_URL", "FLEET_PASSWORD", "FLEET_LOG":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    with closing(RedisServer()) as running:
        yield running


@pytest.fixture
def reader(server, monkeypatch):
    """Of the server's field, which every command then uses."""
    monkeypatch.setenv("FLEET_URL", server.url)
    with closing(open_field(server.url)) as field:
        yield FieldReader(field)


@pytest.fixture
def fleet(tmp_path):
    with closing(Fleet(tmp_path)) as command:
        yield command


@pytest.fixture
def open_workspace(tmp_path):
    with ExitStack() as stack:

        def make(folder, device=None, backend=None, **overrides):
            task = load_task(folder, **overrides)
            found = device
            if not isinstance(device, Device):
                on_cpu = device is None or device.startswith("cpu")
                found = find_device(device) if on_cpu else _find_gpu(device)
            found = replace(found, backend=backend or found.backend)
            workspace = Workspace(task, task.spec.shapes[0], found, tmp_path)
            return stack.enter_context(closing(workspace))

        yield make


@pytest.fixture
def open_ladder(open_workspace):
    return lambda *arguments, **overrides: Ladder(open_workspace(*arguments, **overrides))


@pytest.fixture
def try_kernel(tmp_path, selector_for, lacks, open_workspace):  # noqa: F811
    """Takes the arguments of `write_kernel` but its folder, and gives each config's outcome."""

    def run(language, *arguments, shape=None, **keys):
        folder = write_kernel(tmp_path / "kernel", language, *arguments, **keys)
        if language == "cpp" and not shutil.which("c++"):
            lacks("no C++ compiler")
        backend = "c" if language == "cpp" else language
        device = None if backend == "python" else selector_for(backend)
        return outcomes(open_workspace(folder, device, backend, shapes=[shape] if shape else []))

    return run
