"""Real holders, real agents and a real Redis."""

import os
import shlex
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from benchmarks.contention import busy_process
from tests.support import alive, blocks_at, wait_for, write_task
from tuner.backends.cpu import usable_cores

pytestmark = pytest.mark.slow

FLEET = sys.executable, "-m", "fleet"


def until_gone(file, mark):
    """A command that leaves its pid in `mark`, and runs for as long as the file is there."""
    file.touch()
    return (
        "sh",
        "-c",
        f"echo $$ > {mark}.new; mv {mark}.new {mark}; while [ -e {file} ]; do sleep 0.05; done",
    )


def test_the_agent_is_off_the_device_before_the_command_starts(fleet, reader, tmp_path):
    folder = write_task(tmp_path / "t", blocks_at(1, tmp_path), tables="[limits]\nrun = 600")
    fleet("submit", folder, "--strategy", "exhaustive")
    agent = fleet.start("agent", "--box", "b [1]", "--until-idle")
    wait_for((tmp_path / "reached").exists)
    hold = fleet.start(
        "hold", "box:b [1]", "--", *until_gone(tmp_path / "mine", tmp_path / "began")
    )
    wait_for((tmp_path / "began").exists)
    assert psutil.Process(agent.pid).children(recursive=True) == []
    (tmp_path / "block").unlink()
    status = fleet.json("status")
    assert status["boxes"][0]["state"] == "standing down"
    assert f"pid {hold.pid}" in status["boxes"][0]["detail"]
    assert [each["resource"] for each in status["holds"]] == ["box:b [1]"]
    assert len(reader.trials()) == 1
    (tmp_path / "mine").unlink()
    fleet.finish(hold)
    assert "Back at work" in fleet.finish(agent).stderr
    assert [view.record.trial.status for view in reader.trials()] == ["ok"] * 3


def test_holders_of_a_tree_take_turns_in_order(fleet, reader, tmp_path):
    first = fleet.start("hold", "tree:x", "--", *until_gone(tmp_path / "mine", tmp_path / "began"))
    wait_for((tmp_path / "began").exists)
    log, waiters = tmp_path / "log", []
    for n in range(3):
        script = f"echo in {n} >> {log}; sleep 0.2; echo out {n} >> {log}; exit 7"
        waiters.append(fleet.start("hold", "tree:x", "--", "sh", "-c", script))
        wait_for(lambda n=n: len(reader.holds()[0].waiting) == n + 1)
    assert fleet("hold", "tree:other", "--", "echo", "free").stdout == "free\n"
    late = fleet("hold", "tree:x", "--wait", "0", "--", "touch", log, status=3)
    assert f"pid {first.pid}" in late.stderr
    assert not log.exists()
    (tmp_path / "mine").unlink()
    for waiter in waiters:
        fleet.finish(waiter, status=7)
    assert log.read_text().splitlines() == [f"{way} {n}" for n in range(3) for way in ("in", "out")]
    assert fleet.json("hold") == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a child to its parent")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_all_that_the_command_started_ends_before_the_hold(fleet, tmp_path, number, status):
    inner = shlex.join(until_gone(tmp_path / "mine", tmp_path / "began"))
    hold = fleet.start("hold", "tree:x", "--", "sh", "-c", f"{inner}; true")
    wait_for((tmp_path / "began").exists)
    hold.send_signal(number)
    wait_for(lambda: not fleet.json("hold"))
    assert not alive(int((tmp_path / "began").read_text()))
    fleet.finish(hold, status)


def test_the_command_has_the_files_and_the_box_of_its_holder(fleet, tmp_path):
    script = f"{shlex.join([*FLEET, 'hold', 'tree:x', '--', 'cat', '/dev/fd/7'])} 7<<E\nthrough\nE"
    assert subprocess.check_output(["sh", "-c", script], text=True) == "through\n"
    tune = *FLEET, "tune", write_task(tmp_path / "t")
    assert "searched" in fleet("hold", f"box:{socket.gethostname()}", "--", *tune).stdout
    fleet.start("agent", "--box", "a")
    wait_for(lambda: fleet.json("status")["boxes"])
    assert "own hold" in fleet("hold", "box:a", "--", *tune, status=3).stderr


def test_a_command_may_ask_again_for_what_it_holds(fleet):
    inner = *FLEET, "hold", "tree:x", "--wait", "20s", "--", "echo", "inside"
    assert fleet("hold", "tree:x", "--", *inner).stdout == "inside\n"


def test_bad_holds_say_why(fleet):
    assert "is not a resource" in fleet("hold", "gfx1151", "--", "true", status=2).stderr
    assert "no command" in fleet("hold", "box:a", status=2).stderr
    assert "not a program" in fleet("hold", "box:a", "--", "no such", status=2).stderr
    assert "No agent holds a box 'a'" in fleet("hold", "box:a", "--", "true").stderr


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs core affinity")
def test_an_agent_stands_down_under_foreign_load_and_comes_back(fleet, reader, tmp_path):
    core = usable_cores()[0]
    fleet(
        "submit",
        write_task(
            tmp_path / "t",
            knobs=f"MODE = {[*range(999)]}",
            timing={},
            shapes=str([{"N": n} for n in range(100, 105)]).replace("'N':", "N ="),
        ),
        "--budget",
        999,
    )
    with busy_process(core):
        agent = fleet.start("agent", "--box", "a", "--device", f"cpu:{core}")
        wait_for(
            lambda: [b for b in reader.boxes() if "other programs" in b.detail and b.foreign > 0.8]
        )
        assert agent.log.read_text().count("Standing down") == 1
    wait_for(lambda: "Back at work" in agent.log.read_text())
