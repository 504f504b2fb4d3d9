"""Nothing that a trial starts outlives it, and nothing else is ended."""

import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest

import tuner
from tests.support import DOUBLE, ROOT, alive, edit, wait_for, write_task
from tuner.backends.cpu import usable_cores
from tuner.isolate.child import Child, never
from tuner.isolate.descendants import end_children
from tuner.isolate.forks import ForkServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands on orphans")

# In a session of its own, and its parent ends at once.
DAEMON = "(setsid sleep 89 &)"


@pytest.fixture
def sleepers(tmp_path, monkeypatch):
    """Lists the `sleep` processes that descend from this test, wherever they have gone."""
    monkeypatch.setenv("STARTED_BY", str(tmp_path))

    def find():
        return [
            each
            for each in psutil.process_iter(["name"])
            if each.info["name"] == "sleep" and is_ours(each)
        ]

    def is_ours(process):
        with suppress(psutil.Error):
            return process.environ().get("STARTED_BY") == str(tmp_path)

    yield find
    for each in find():
        each.kill()


@pytest.fixture
def task(tmp_path):
    return shutil.copytree(ROOT / "tests" / "tasks" / "orphan", tmp_path / "orphan") / "task.toml"


@pytest.mark.slow
def test_a_benchmark_under_timeout_ends_when_its_trial_times_out(fleet, task, sleepers):
    fleet("tune", task)
    assert [trial["status"] for trial in fleet.json("trials")] == ["ok", "timeout"]
    assert sleepers() == []


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_every_descendant_ends_with_fleet(fleet, task, sleepers, number):
    edit(task, "run = 2", "run = 80")
    edit(task, "sleep 89", f"{{ {DAEMON}; sleep 89; }}")
    tune = fleet.start("tune", task)
    wait_for(lambda: len(sleepers()) == 2)
    tree = psutil.Process(tune.pid).children(recursive=True)
    tune.send_signal(number)
    tune.wait()
    if number == signal.SIGKILL:
        wait_for(lambda: not any(alive(each.pid) for each in tree), 30)
    assert [each for each in tree if alive(each.pid)] == sleepers() == []


def test_a_daemon_of_one_run_is_gone_before_the_next(tmp_path, sleepers):
    with closing(Child("tuner.backends.command.process", usable_cores(), tmp_path)) as child:
        words = ["sh", "-c", "setsid sleep 89 & echo $!"]
        done = child.call("run", never, 60, words=words, folder=str(tmp_path), variables={})
        assert not psutil.pid_exists(int(done["out"]))


@pytest.mark.slow
@pytest.mark.parametrize("then", ["", "abort();"])
def test_a_daemon_that_a_kernel_starts_ends(fleet, tmp_path, sleepers, then):
    start = f'if (!begun++) system("{DAEMON}; touch {tmp_path}/started"); {then}'
    body = f"static int begun; if (MODE == 1) {{ {start} }} {DOUBLE}"
    fleet("tune", write_task(tmp_path / "t", body, "MODE = [0, 1]"))
    assert (tmp_path / "started").exists()
    assert sleepers() == []


@pytest.mark.parametrize("is_forked", [True, False])
def test_a_child_takes_its_own_daemons_with_it_and_no_others(tmp_path, sleepers, is_forked):
    with closing(ForkServer()) as forks:
        one, other = (
            Child("os", usable_cores(), tmp_path, forks if is_forked else None) for _ in range(2)
        )
        with closing(one), closing(other):
            other.call("system", never, 60, command=DAEMON)
            others = wait_for(sleepers)
            one.call("system", never, 60, command=DAEMON)
            wait_for(lambda: len(sleepers()) == 2)
            one.close()
            wait_for(lambda: sleepers() == others, 30)


@pytest.mark.slow
def test_the_children_of_a_program_that_tunes_are_left_alone(task, sleepers):
    edit(task, "[ $A = 0 ] || sleep 89", DAEMON)
    edit(task, "repeats = 1", f'repeats = 1\nbuild = ["sh", "-c", "{DAEMON}"]')
    with subprocess.Popen(["sleep", "89"]) as own, subprocess.Popen(["false"]) as ended:
        tuner.tune_workload(task)
        end_children()
        left = [each.pid for each in sleepers()]
        own.kill()
    assert (left, ended.returncode) == ([own.pid], 1)
