"""A real Redis that is away or cannot serve for now: the messages, and an agent that waits."""

import socket
from pathlib import Path

import pytest

from tests.support import SCALE, wait_for, write_task

pytestmark = pytest.mark.slow


def fail_a_save(client):
    """Redis treats a snapshot that it cannot put in place as it does a full disk."""
    (blocker := Path(client.config_get("dir")["dir"], "dump.rdb")).mkdir()
    client.config_set("save", "3600 1", "stop-writes-on-bgsave-error", "yes")
    client.bgsave()
    wait_for(lambda: client.info()["rdb_last_bgsave_status"] == "err")
    return blocker


def test_a_disk_that_cannot_be_written_is_named_and_reading_goes_on(fleet, server, reader):
    fleet("submit", SCALE)
    fail_a_save(server.client)
    error = fleet("submit", SCALE, status=3).stderr
    assert "cannot write to its disk" in error and "MISCONF" not in error
    assert len(fleet.json("tasks")) == 1
    assert "MISCONF" not in fleet("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("setting", "words"),
    [(("maxmemory", 1), "is full. Raise"), (("min-replicas-to-write", 1), "too few replicas")],
)
def test_a_setting_that_refuses_writes_is_explained(fleet, server, reader, setting, words):
    server.client.config_set(*setting)
    assert words in fleet("submit", SCALE, status=3).stderr


def test_a_replica_is_named(fleet, server, reader):
    with socket.create_server(("127.0.0.1", 0)) as silent_master:
        server.client.replicaof(*silent_master.getsockname())
        assert "is a replica, which takes no changes" in fleet("submit", SCALE, status=3).stderr
        server.client.config_set("replica-serve-stale-data", "no")
        assert "has lost its master" in fleet("tasks", status=3).stderr


def test_a_server_that_is_loading_is_not_said_to_be_down(fleet, server, reader):
    server.client.mset({f"key {number}": "x" * 2000 for number in range(2000)})
    server.client.config_set("rdbcompression", "no")
    server.client.bgrewriteaof()
    wait_for(lambda: not server.client.info()["aof_rewrite_in_progress"])
    server.kill()
    slowly = "--key-load-delay", "50000", "--loading-process-events-interval-bytes", "1024"
    server.start(more=slowly)
    assert "is still loading its data" in fleet("tasks", status=3).stderr


def test_an_agent_waits_for_a_server_only_if_told_to(fleet, server, reader, tmp_path):
    fleet("submit", write_task(tmp_path / "t", knobs="MODE = [0]"))
    server.kill()
    words = "agent", "--box", "a", "--until-idle"
    assert "cannot reach" in fleet(*words, status=3).stderr
    agent = fleet.start(*words, "--wait-for-field")
    wait_for(lambda: "Waiting for it" in agent.log.read_text())
    server.start()
    fleet.finish(agent)
    assert len(fleet.json("winners")) == 1


def test_an_agent_waits_for_a_disk_and_hears_a_signal(fleet, server, reader):
    fail_a_save(server.client)
    agent = fleet.start("agent", "--box", "a", "--wait-for-field")
    wait_for(lambda: "cannot write to its disk" in agent.log.read_text())
    agent.terminate()
    assert "Waiting for it" in fleet.finish(agent).stderr


def test_an_agent_does_not_wait_for_a_password(fleet, server, reader):
    server.client.config_set("requirepass", "secret")
    assert "password" in fleet("agent", "--box", "a", "--wait-for-field", status=3).stderr
