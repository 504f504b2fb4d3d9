"""`fleet join`, `dump`, `restore`, `tasks delete`, `doctor` and `unit`."""

import gzip
import plistlib
import shlex
import subprocess

import msgpack
import pytest

from tests.recordings import cache, write
from tests.support import wait_for, write_task

LISTINGS = "tasks", "trials", "winners", "bans --history", "release list"


@pytest.fixture
def history(fleet, tmp_path):
    def make(kernel="blur", **environment):
        path = write(tmp_path / "r.json", cache(kernel_name=kernel))
        replay = "--replay", path, "--speed", 1e6, "--budget", 9, "--until-idle"
        fleet("agent", "--box", "a", *replay, **environment)
        fleet("release", "--note", kernel, **environment)

    return make


def listed(fleet, **environment):
    return [fleet.json(*words.split(), **environment) for words in LISTINGS]


@pytest.mark.slow
def test_joining_uploads_everything_once_and_makes_the_field_the_default(fleet, server, history):
    history()
    (ban,) = fleet.json("bans", "add", "tile == 4", "--task", "blur", "--reason", "r")
    before = listed(fleet)
    assert fleet.json("join", server.url) == {"field": server.url, "tasks": ["blur"], "trials": 9}
    assert listed(fleet) == before
    fleet("bans", "lift", ban["id"])
    assert fleet.json("join", server.url)["trials"] == 0
    server.client.flushdb()
    assert fleet.json("join", server.url)["trials"] == 9
    assert (fleet.json("bans"), len(fleet.json("bans", "--field", "embedded"))) == ([], 1)
    fleet("leave")
    assert len(fleet.json("bans")) == 1


@pytest.mark.slow
def test_releases_of_one_number_from_two_machines_are_both_kept(fleet, server, history, tmp_path):
    history("theirs", FLEET_URL=server.url, FLEET_HOME=tmp_path / "other")
    history("mine")
    assert "is now 2" in fleet("join", server.url).stderr
    fleet("join", server.url)
    assert [each["note"] for each in fleet.json("release", "list")] == ["theirs", "mine"]


@pytest.mark.slow
def test_a_deletion_stays_in_its_own_field(fleet, server, history, tmp_path):
    fleets, newcomer = {"FLEET_URL": server.url}, {"FLEET_HOME": tmp_path / "newcomer"}
    history(**fleets)
    history(**newcomer)
    fleet("tasks", "delete", "blur", "--yes", **newcomer)
    fleet("dump", tmp_path / "d", **newcomer)
    fleet("join", server.url, **newcomer)
    fleet("restore", tmp_path / "d", **newcomer)
    assert len(fleet.json("trials", **fleets)) == 9
    history()
    fleet("tasks", "delete", "blur", "--yes", **fleets)
    for _ in range(2):
        assert "has been deleted" in fleet("join", server.url).stderr
    assert (fleet.json("tasks"), len(fleet.json("trials", "--field", "embedded"))) == ([], 9)


def test_a_failed_join_changes_nothing(fleet, tmp_path):
    assert "cannot reach" in fleet("join", f"unix://{tmp_path}/none", status=3).stderr
    assert fleet.json("tasks") == []


@pytest.mark.slow
def test_a_dump_restores_whole_even_after_a_deletion(fleet, server, history, tmp_path):
    history()
    before, there = listed(fleet), {"FLEET_URL": server.url}
    assert fleet.json("dump", tmp_path / "d") == {"tasks": ["blur"], "trials": 9}
    assert [fleet.json("restore", tmp_path / "d", **there)["trials"] for _ in "12"] == [9, 0]
    assert "Add --yes" in fleet("tasks", "delete", "blur", status=2, **there).stderr
    assert fleet.json("tasks", "delete", "blur", "--yes", **there)["trials"] == 9
    assert fleet.json("dump", tmp_path / "e", **there) == {"tasks": [], "trials": 0}
    fleet("restore", tmp_path / "d", **there)
    fleet("restore", tmp_path / "e", **there)
    assert listed(fleet, **there) == before
    server.client.flushdb()
    fleet("tasks", "delete", "blur", "--yes")
    fleet("join", server.url)
    assert listed(fleet, **there) == before


def test_a_damaged_dump_restores_nothing(fleet, history, tmp_path):
    history()
    fleet("dump", file := tmp_path / "d")
    whole, other = file.read_bytes(), {"FLEET_HOME": tmp_path / "other"}
    for data, cause in [
        (whole[:-30], "cut off"),
        (whole[:-8] + bytes(8), "not a valid file"),
        (b"", "not a valid file"),
        (gzip.compress(msgpack.packb(["fleet-dump", 2])), "newer Fleet"),
    ]:
        file.write_bytes(data)
        assert cause in fleet("restore", file, status=2, **other).stderr
    assert fleet.json("tasks", **other) == []


@pytest.mark.slow
def test_a_full_server_can_be_cleared_and_a_deleted_task_starts_afresh(
    fleet, server, history, reader
):
    history()
    server.client.config_set("maxmemory", 1)
    assert "is full" in fleet("release", status=3).stderr
    fleet("tasks", "cancel", "blur")
    fleet("tasks", "delete", "blur", "--yes")
    assert not list(server.client.scan_iter("fleet:trials:*"))
    server.client.config_set("maxmemory", 0)
    history()
    assert [len(list(reader.log(search.subject.key))) for search in reader.searches()] == [9]


@pytest.mark.slow
def test_a_task_that_is_being_worked_on_is_not_deleted(fleet, reader, tmp_path):
    fleet.start(
        "agent", "--box", "a", "--replay", write(tmp_path / "r.json", cache()), "--speed", 0.01
    )
    wait_for(lambda: any(box.task for box in reader.boxes()))
    assert "fleet tasks cancel" in fleet("tasks", "delete", "blur", "-y", status=2).stderr


@pytest.mark.slow
def test_the_doctor_finds_what_is_wrong_and_has_a_remedy_for_each(fleet, server, reader, tmp_path):
    def findings(**options):
        found = fleet.json("doctor", **options)
        assert all(bool(each["remedy"]) == (each["level"] != "ok") for each in found)
        return {each["check"]: each["level"] for each in found}

    well = findings()
    assert {well[check] for check in ("field", "persistence", "toolchain", "device")} == {"ok"}
    assert {"probe", "timing"} <= well.keys()
    server.client.config_set(
        "appendonly", "no", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"
    )
    ill = findings(status=1, CC="false")
    assert [ill[each] for each in ("persistence", "eviction", "toolchain")] == [
        "warning",
        "failed",
        "failed",
    ]
    server.kill()
    assert findings(status=1, CC="absent")["field"] == "failed"


@pytest.mark.slow
def test_a_unit_runs_the_agent_that_it_names(fleet, tmp_path):
    fleet("submit", write_task(tmp_path / "t"))
    name = 'my "100%" $box'
    unit = plistlib.loads(fleet("unit", "launchd", "--box", name).stdout.encode())
    words, environment = unit["ProgramArguments"], unit["EnvironmentVariables"]
    subprocess.run([*words, "--until-idle"], env=environment, check=True)
    assert fleet.json("winners")[0]["box"] == name
    lines = fleet("unit", "systemd", "--box", name).stdout.splitlines()
    (start,) = (line.removeprefix("ExecStart=") for line in lines if line.startswith("ExecStart="))
    assert shlex.split(start) == [*words[:-2], 'my "100%%" $$box', "--wait-for-field"]
