"""Real agents on a real Redis."""

import shutil
import signal
import socket

import pytest

from tests.support import DOUBLE, blocks_at, needs_two_cores, wait_for, write_task

pytestmark = pytest.mark.slow


def stored(reader):
    (task,) = reader.tasks()
    return list(reader.log(task.searches[0].subject.key))


def test_twins_without_a_shared_disk_wait_for_work_and_share_it(fleet, reader, tmp_path):
    agents = [
        fleet.start("agent", "--box", box, "--device", device, FLEET_HOME=tmp_path / box)
        for box, device in zip(["gfx1151", "x[b]"], needs_two_cores(), strict=True)
    ]
    wait_for(lambda: [box.state for box in reader.snapshot().boxes] == ["idle", "idle"])
    folder = write_task(
        tmp_path / "t",
        blocks_at(1, tmp_path),
        f"MODE = {list(range(50))}",
        tables="[limits]\nrun = 600",
        before='#include "own.h"',
    )
    (folder / "own.h").write_text("")
    fleet("submit", folder, "--budget", 10, "--strategy", "exhaustive")
    shutil.rmtree(folder)

    # One agent is blocked in its kernel. Its heartbeat continues, and its twin does the rest.
    wait_for(lambda: any(s.tried == 9 for task in reader.tasks() for s in task.searches))
    wait_for(lambda: any(box.basin == {"MODE": 1} for box in reader.snapshot().boxes))
    status = fleet.json("status")
    assert {"task": "t", "basin": {"MODE": 1}, "explorers": 1} in status["basins"]
    assert all(0 <= box["occupancy"] <= 1 for box in status["boxes"])
    assert "x[b]" in fleet("status").stdout
    (tmp_path / "block").unlink()

    wait_for(lambda: reader.tasks()[0].state == "done")
    records = stored(reader)
    assert sorted(record.trial.config["MODE"] for record in records) == list(range(10))
    assert {record.box for record in records} == {"gfx1151", "x[b]"}
    (winner,) = fleet.json("winners")
    assert winner["device"] == status["boxes"][0]["device"] != "gfx1151"
    for agent in agents:
        agent.terminate()
    logs = [fleet.finish(agent).stderr for agent in agents]
    assert ["sounds like a GPU" in log for log in logs] == [True, False]
    assert reader.snapshot().boxes == []


def test_a_second_agent_exits_3_and_names_the_holder(fleet, reader, tmp_path):
    first = fleet.start("agent", "--box", "one")
    wait_for(lambda: reader.snapshot().boxes)
    from_another_machine = fleet("agent", "--box", "one", status=3, FLEET_LOCK_DIR=tmp_path / "far")
    assert f"on {socket.gethostname()} (pid {first.pid}" in from_another_machine.stderr
    same_device = fleet("agent", "--box", "two", status=3, FLEET_HOME=tmp_path / "other")
    assert "box 'one' holds cpu" in same_device.stderr
    other_field = fleet("tune", write_task(tmp_path / "t"), status=3, FLEET_URL="")
    assert "serves another field" in other_field.stderr
    assert fleet.json("tasks", FLEET_URL="") == []
    first.kill()
    first.wait()
    fleet("agent", "--box", "one", "--until-idle")


def test_tune_watches_the_agent_that_holds_its_device(fleet, reader, server, tmp_path):
    fleet.start("agent", "--box", "holder")
    wait_for(lambda: reader.snapshot().boxes)
    report = fleet.json("tune", write_task(tmp_path / "t"), "--field", f"{server.url}?db=0")
    assert (report["outcome"], report["new_trials"], len(report["winners"])) == ("searched", 3, 1)
    assert {record.box for record in stored(reader)} == {"holder"}


def test_a_task_that_cannot_run_here_does_not_stop_the_others(fleet, reader, tmp_path):
    fleet("submit", write_task(tmp_path / "a", name="good"))
    fleet("submit", write_task(tmp_path / "b", name="lacks", reference="from absent import ref"))
    bad_baseline = {"body": f"if (MODE) {DOUBLE}", "top": "baseline = { MODE = 0 }"}
    fleet("submit", write_task(tmp_path / "c", name="wrong", **bad_baseline))
    log = fleet("agent", "--box", "a", "--until-idle").stderr
    assert "No module named 'absent'" in log
    assert "the baseline MODE=0 fails" in log
    assert [task.state for task in reader.tasks()] == ["done", "failed", "failed"]
    assert [view.record.subject.task for view in reader.winners()] == ["good"]


def test_an_interrupted_agent_reports_its_best_so_far(fleet, reader, tmp_path):
    folder = write_task(tmp_path / "t", blocks_at(1, tmp_path), tables="[limits]\nrun = 600")
    fleet("submit", folder, "--strategy", "exhaustive")
    agent = fleet.start("agent", "--box", "a")
    wait_for((tmp_path / "reached").exists)
    agent.send_signal(signal.SIGINT)
    assert "Best so far for t N=1000" in fleet.finish(agent).stderr
    assert reader.tasks()[0].state == "waiting"


def test_tune_reports_its_best_when_it_is_stopped_while_the_field_is_lost(
    fleet, reader, server, tmp_path
):
    folder = write_task(tmp_path / "t", blocks_at(1, tmp_path), tables="[limits]\nrun = 600")
    tune = fleet.start("tune", folder, "--strategy", "exhaustive")
    wait_for((tmp_path / "reached").exists)
    server.kill()
    tune.send_signal(signal.SIGINT)
    done = fleet.finish(tune, 130)
    assert "Best so far" in done.stdout
    assert "cannot reach" in done.stderr
