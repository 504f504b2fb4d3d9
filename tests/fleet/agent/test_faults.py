"""Real agents and a real Redis, when one or the other fails."""

import json
import os
import signal
import sqlite3
import sys
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest import mock

import msgpack
import psutil
import pytest

from benchmarks.chaos import Chaos, trials_in
from fleet.field import open_field
from fleet.field.base import Entry
from fleet.field.codec import amend
from fleet.field.records import Submission
from fleet.field.spool import spool_path
from fleet.field.sqlite import EmbeddedField
from tests.recordings import cache, write
from tests.support import (
    COMMAND,
    alive,
    blocks_at,
    logging_cc,
    needs,
    needs_two_cores,
    wait_for,
    write_task,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def field(server, reader):
    with closing(open_field(server.url)) as opened:
        yield opened


@pytest.fixture
def blocked(fleet, reader, tmp_path):
    """Submits five configs, and starts an agent that blocks in the second while `block` exists."""

    def start(*words, **environment):
        body, knobs = blocks_at(1, tmp_path), "MODE = [0, 1, 2, 3, 4]"
        folder = write_task(tmp_path / "t", body, knobs, tables="[limits]\nrun = 600")
        fleet("submit", folder, "--strategy", "exhaustive", FLEET_HOME=tmp_path / "person")
        agent = fleet.start("agent", "--box", "a", *words, **environment)
        wait_for((tmp_path / "reached").exists)
        return agent

    return start


def modes(field):
    return sorted(record.trial.config["MODE"] for record in trials_in(field))


def spooled(home):
    (path,) = home.glob("spool/*_*.sqlite")
    with closing(EmbeddedField(path)) as spool:
        return modes(spool)


@pytest.mark.parametrize("fault", ["killed", "emptied", "paused", "full"])
def test_an_agent_keeps_measuring_and_delivers_each_trial_once(
    fleet, field, server, blocked, tmp_path, fault
):
    agent = blocked("--until-idle")
    with ExitStack() as recovery:
        if fault == "paused":
            server.signal(signal.SIGSTOP)
            recovery.callback(server.signal, signal.SIGCONT)
        elif fault == "full":
            server.client.config_set("maxmemory", 1)
            recovery.callback(server.client.config_set, "maxmemory", 0)
        else:
            server.kill()
            recovery.callback(server.start, empty=fault == "emptied")
        (tmp_path / "block").unlink()
        wait_for(lambda: "winner" in agent.log.read_text())
        assert spooled(tmp_path / "home") == [0, 1, 2, 3, 4]
        assert agent.poll() is None
        if fault == "full":
            wait_for(lambda: "is full" in fleet.json("status")["boxes"][0]["detail"])
    assert "The field is back" in fleet.finish(agent).stderr
    assert modes(field) == [0, 1, 2, 3, 4]
    assert (fleet.json("tasks")[0]["state"], len(fleet.json("winners"))) == ("done", 1)


def test_an_idle_agent_refills_the_field_and_a_stale_one_revives_nothing(
    fleet, field, server, reader, tmp_path
):
    def person(*words):
        return fleet.json(*words, FLEET_HOME=tmp_path / "person")

    for name in "t", "old":
        person("submit", write_task(tmp_path / name, name=name))
    lifted, kept = (
        person("bans", "add", f"MODE == {m}", "--task", "t", "--reason", "r")[0] for m in (1, 2)
    )
    fleet("agent", "--box", "stale", "--until-idle", FLEET_HOME=tmp_path / "stale")
    person("bans", "lift", lifted["id"])
    person("tasks", "delete", "old", "--yes")
    agent = fleet.start("agent", "--box", "a")
    wait_for(lambda: "winner" in agent.log.read_text())
    release = person("release")
    with closing(EmbeddedField(next((tmp_path / "home").glob("spool/*_*.sqlite")))) as spool:
        wait_for(lambda: spool.revisions("release"))
    server.client.flushdb()
    wait_for(lambda: field.revisions("release"))
    agent.terminate()
    fleet.finish(agent)
    fleet("agent", "--box", "stale", "--until-idle", FLEET_HOME=tmp_path / "stale")
    assert [ban["id"] for ban in person("bans")] == [kept["id"]]
    assert [task["name"] for task in person("tasks")] == ["t"]
    assert person("release", "list") == [release]
    assert modes(field) == [0, 1]
    assert spooled(tmp_path / "stale") == [0]


def test_a_killed_agent_leaves_no_child_and_repeats_nothing(fleet, field, blocked, tmp_path):
    agent = blocked()
    children = psutil.Process(agent.pid).children(recursive=True)
    for child in children if psutil.LINUX else ():
        child.suspend()
    agent.kill()
    wait_for(lambda: not any(alive(child.pid) for child in children))
    (tmp_path / "block").unlink()
    fleet("agent", "--box", "a", "--until-idle")
    assert modes(field) == [0, 1, 2, 3, 4]


def test_an_agent_that_wakes_to_find_its_box_taken_stores_nothing(
    fleet, field, reader, blocked, tmp_path
):
    sleeper = blocked()
    sleeper.send_signal(signal.SIGSTOP)
    (tmp_path / "block").unlink()
    wait_for(lambda: reader.boxes()[0].state == "lost")
    assert "is taken" in fleet("agent", "--box", "other name", status=3).stderr
    far = {"FLEET_LOCK_DIR": tmp_path / "far", "FLEET_HOME": tmp_path / "far home"}
    successor = fleet.start("agent", "--box", "a", **far)
    wait_for(lambda: reader.tasks()[0].state == "done")
    before = field.documents("progress"), field.documents("winner")
    sleeper.send_signal(signal.SIGCONT)
    assert f"pid {successor.pid}" in fleet.finish(sleeper, status=3).stderr
    assert (field.documents("progress"), field.documents("winner")) == before
    assert modes(field) == [0, 1, 2, 3, 4]


def test_a_stopped_agents_spool_blocks_no_other_and_a_damaged_one_is_set_aside(
    fleet, field, blocked, tmp_path
):
    first = blocked()
    first.send_signal(signal.SIGSTOP)
    replay = "--replay", write(tmp_path / "r.json", cache()), "--speed", 1e6, "--until-idle"
    with closing(sqlite3.connect(spool_path(field.name, "a"), timeout=0)) as db:
        with suppress(sqlite3.OperationalError):  # Unless the agent was stopped with that lock.
            db.execute("BEGIN IMMEDIATE")
        fleet("agent", "--box", "b", *replay, "--budget", 2)
    spool_path(field.name, "b").write_bytes(b"junk" * 2000)
    assert "was damaged" in fleet("agent", "--box", "b", *replay, "--budget", 4).stderr
    assert len(fleet.json("trials", "blur")) == 4


def test_a_device_stays_locked_while_redis_is_away(fleet, server, blocked):
    blocked()
    server.kill()
    assert "is taken" in fleet("agent", "--box", "b", "--field", "embedded", status=3).stderr


def test_ticks_continue_during_a_long_build(fleet, field, reader, tmp_path):
    cc, _ = logging_cc(
        tmp_path, f'case "$*" in *MODE=*) touch {tmp_path}/building; sleep 600;; esac'
    )
    fleet("submit", write_task(tmp_path / "t", tables="[limits]\nbuild = 600"))
    fleet.start("agent", "--box", "a", CC=cc)
    wait_for((tmp_path / "building").exists)
    for _ in range(3):
        wait_for(lambda: field.boxes()[0].silent_s > 0.5)
        wait_for(lambda: field.boxes()[0].silent_s < 0.5)
    assert reader.boxes()[0].state == "searching"


def test_a_box_that_lacks_a_module_says_so_and_retries_once_it_has_it(fleet, reader, tmp_path):
    (site := tmp_path / "site").mkdir()
    fleet("submit", write_task(tmp_path / "t", reference="from extra import ref"))
    retry_soon = "import fleet.agent.scheduler as s; s.FIRST_RETRY_S = 2"
    command = sys.executable, "-P", "-c", f"{retry_soon}; from fleet.cli import main; main()"
    path = f"{site}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"
    fleet.start("agent", "--box", "a", command=command, PYTHONPATH=path)
    wait_for(lambda: any("No module named 'extra'" in box.detail for box in reader.boxes()))
    assert reader.trials() == []
    (site / "extra.py").write_text("def ref(x):\n    return {'y': 2 * x}\n")
    wait_for(lambda: reader.tasks()[0].state == "done")


def test_what_a_newer_fleet_wrote_is_skipped_with_a_reason(fleet, field, tmp_path):
    for name in "good", "newer":
        fleet("submit", write_task(tmp_path / name, name=name))
    amend(field, Submission, "newer", lambda now: replace(now, strategy="novel", fleet="9.0"))
    fleet("agent", "--box", "a", "--until-idle")
    for kind in "task", "ban", "progress", "winner", "listing:good", "release":
        field.put(kind, "zz", b"\xc1 torn")
        field.put(kind, "8", msgpack.packb([2, kind, {}]))
    field.append([Entry("x", search, "", b"torn") for search in field.searches()])
    log = fleet("agent", "--box", "a", "--until-idle").stderr
    assert "submitted with Fleet 9.0" in log
    assert "Skipping task records of a newer Fleet" in log
    assert [task["state"] for task in fleet.json("status")["tasks"]] == ["done", "failed"]
    assert len(fleet.json("trials")) == 3
    assert fleet.json("release")["version"] == 9


def test_clocks_that_differ_by_days_do_no_harm(fleet, field, tmp_path):
    real_time = time.time
    folder = write_task(tmp_path / "t", knobs="MODE = [0, 1, 2, 3]")
    for budget, days in (2, 9), (4, -9):
        with mock.patch("time.time", lambda days=days: real_time() + days * 86400):
            fleet("submit", folder, "--budget", budget, "--strategy", "exhaustive")
            fleet("agent", "--box", "a", "--until-idle")
    trials = fleet.json("trials")
    assert [trial["config"]["MODE"] for trial in trials] == [0, 1, 2, 3]
    assert all(abs(trial["at"] - field.date()) < 3600 for trial in trials)


def test_a_full_disk_refutes_nothing(fleet, field, reader, blocked, tmp_path):
    needs("unshare", "-rm", "mount", "-t", "tmpfs", "none", str(tmp_path))
    (small := tmp_path / "small").mkdir()
    mount = f'mount -t tmpfs -o size=32m none {small} && exec "$@"'
    inside = "unshare", "-rm", "sh", "-c", mount, "sh", *COMMAND
    agent = blocked("--device", needs_two_cores()[0], command=inside, FLEET_HOME=small)
    filler = Path(f"/proc/{agent.pid}/root{small}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(33 * 2**20))
    (tmp_path / "block").unlink()
    wait_for(lambda: reader.boxes()[0].state == "standing down")
    assert "space" in reader.boxes()[0].detail or "full" in reader.boxes()[0].detail
    filler.unlink()
    wait_for(lambda: reader.tasks()[0].state == "done")
    assert [view.record.trial.status for view in reader.trials()] == ["ok"] * 5
    assert modes(field) == [0, 1, 2, 3, 4]


def test_a_mac_is_kept_awake_only_while_it_measures(fleet, reader, blocked, tmp_path):
    (stand_in := tmp_path / "caffeinate").write_text(
        f'#!/bin/sh\necho $$ "$@" > {tmp_path}/awake\nexec sleep 200\n'
    )
    stand_in.chmod(0o755)
    agent = blocked("--log", "json", PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    pid, *words = (tmp_path / "awake").read_text().split()
    assert (alive(int(pid)), words[-2:]) == (True, ["-w", str(agent.pid)])
    (tmp_path / "block").unlink()
    wait_for(lambda: not alive(int(pid)))
    lines = list(map(json.loads, agent.log.read_text().splitlines()))
    assert {(line["box"], line["level"]) for line in lines} == {("a", "info")}
    assert any(line.get("tried") == 5 for line in lines)


def test_a_short_run_of_chaos_keeps_every_invariant(tmp_path):
    with ExitStack() as stack:
        chaos = Chaos(tmp_path, 0, stack)
        list(islice(chaos.rounds(longest_s=3), 5))
        figures = chaos.finish()
    assert chaos.breaches == []
    assert len(chaos.faults) == 10
    assert figures["trials"] > 10
