import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.field import open_field
from fleet.ops.demo import running_demo
from tests.support import QUICK, QUICK_FLAGS, SCALE, alive, answers, free_port, wait_for
from tests.tui.driver import on_terminal
from tuner.task.file import load_task

pytestmark = pytest.mark.slow


def test_the_server_keeps_its_data_and_its_folder_to_itself(fleet, tmp_path):
    url = f"redis://127.0.0.1:{(port := free_port())}"
    server = fleet.start("serve", "--port", port)
    wait_for(lambda: answers(url))
    fleet("submit", SCALE, "--field", url)
    assert "already running" in fleet("serve", "--port", free_port(), status=3).stderr
    elsewhere = fleet("serve", "--port", port, status=2, FLEET_HOME=tmp_path / "other")
    assert "Name another --port" in elsewhere.stderr
    server.terminate()
    assert f"export FLEET_URL={url}" in fleet.finish(server).stderr

    fleet.start("serve", "--port", port)
    wait_for(lambda: answers(url))
    assert [task["name"] for task in fleet.json("tasks", "--field", url)] == ["scale"]


def test_the_demo_ends_with_a_winner_and_leaves_nothing_behind(fleet, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    demo = fleet.start("demo", "--budget", 3, "--time", "10m", *QUICK_FLAGS, TMPDIR=temporary)
    wait_for(lambda: "started an agent" in demo.log.read_text())
    children = psutil.Process(demo.pid).children()
    done = fleet.finish(demo)
    assert "Started Redis" in done.stderr
    assert "The winner runs at" in done.stdout
    assert len(children) >= 2
    assert not any(alive(child.pid) for child in children)
    assert not list(temporary.iterdir())


def test_without_a_server_the_demo_uses_the_embedded_field(monkeypatch, caplog):
    monkeypatch.setattr("fleet.ops.demo.find_server", lambda: None)
    with running_demo(load_task(SCALE, timing=QUICK), Terms(2, "random")) as running:
        wait_for(running.is_over)
        assert len(FieldReader(running.field).winners()) == 1
    assert "uses the embedded field" in caplog.text


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux signals a parent's death")
def test_a_killed_demo_takes_its_processes_with_it(fleet, tmp_path):
    demo = fleet.start("demo", TMPDIR=tmp_path)
    wait_for(lambda: "started an agent" in demo.log.read_text())
    children = psutil.Process(demo.pid).children()
    demo.kill()
    wait_for(lambda: not any(alive(child.pid) for child in children))


@pytest.mark.parametrize("hang_up", [signal.SIG_DFL, signal.SIG_IGN], ids=["plain", "nohup"])
def test_closing_the_demos_terminal_ends_all_of_it(tmp_path, hang_up):
    (temporary := tmp_path / "tmp").mkdir()
    terminal, its_end = os.openpty()
    demo = subprocess.Popen(
        [sys.executable, "-m", "fleet", "demo", "--time", "10m", "--budget", "2000"],
        preexec_fn=lambda: (os.login_tty(its_end), signal.signal(signal.SIGHUP, hang_up)),
        pass_fds=[its_end],
        env=os.environ | {"TMPDIR": str(temporary)},
    )
    os.close(its_end)
    try:
        shown = b""
        while b"Explorers" not in shown:
            shown += os.read(terminal, 1 << 16)
        children = psutil.Process(demo.pid).children()
        os.close(terminal)
        demo.wait(60)
    finally:
        demo.kill()
    assert not any(alive(child.pid) for child in children)
    assert not list(temporary.iterdir())


@pytest.mark.slow
def test_on_a_terminal_the_demo_tunes_a_workload_and_stays_open_until_q(tmp_path):
    command = [sys.executable, "-m", "fleet", "demo", "--budget", "1", "--time", "10m"]
    with on_terminal([*command, *QUICK_FLAGS], TMPDIR=str(tmp_path)) as (demo, press, until):
        until(b"8 winners")
        until(b"Dispatch")  # It is asked for once the search has ended.
        assert demo.poll() is None
        press(b"q")
        until(b"for all 8 shapes")
        until(None)
        assert demo.returncode == 0


@pytest.mark.parametrize(("flags", "contended"), [([], "admit"), (["--timing=refuse"], "refuse")])
def test_a_watched_demo_goes_on_while_the_machine_is_busy(tmp_path, flags, contended):
    command = [sys.executable, "-m", "fleet", "demo", *flags]
    with on_terminal(command, TMPDIR=str(tmp_path)) as (demo, press, until):
        until(b"Explorers")
        (agent, *_) = (p for p in psutil.Process(demo.pid).children() if "agent" in p.cmdline())
        with closing(open_field(agent.environ()["FLEET_URL"])) as field:
            reader = FieldReader(field)
            task = reader.readable_task(reader.submissions()["gemm"])
        assert task.spec.timing.contended == contended
        press(b"q")
        until(None)
