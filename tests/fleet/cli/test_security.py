"""Passwords, TLS, Sentinel, the read-only user and prefixes, on real servers."""

import subprocess
from contextlib import ExitStack, closing

import psutil
import pytest
import redis

from fleet.control.reader import FieldReader
from fleet.field import open_field
from fleet.field.address import parse_address
from fleet.field.codec import amend
from fleet.field.records import Bundle
from fleet.ops.server import find_server, prepare_server
from tests.recordings import cache, write
from tests.support import answers, free_port, wait_for, write_task
from tuner.core.errors import InputError
from tuner.task.files import File

LISTINGS = "status", "tasks", "trials", "winners", "bans", "hold", "release list", "bans suggested"


def test_beyond_loopback_there_is_always_a_private_password(tmp_path):
    (tmp_path / "password").touch(0o644)
    server = prepare_server(tmp_path, 0, "0.0.0.0")  # Prepared, and never started.
    password, settings = server.password_file.read_text(), (tmp_path / "redis.conf").read_text()
    assert len(password) >= 32
    assert "user default on #" in settings
    assert password not in " ".join([*server.command, server.url, settings])
    assert server.password_file.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_password_protected_server_over_tls_with_a_viewer(fleet, tmp_path):
    folder, port = tmp_path / "home" / "server", free_port()
    url = f"rediss://127.0.0.1:{port}"
    server = fleet.start("serve", "--port", port, "--password", "--tls")
    wait_for(lambda: answers(url))
    ca, password = ("--ca", folder / "127.0.0.1.crt"), (folder / "password").read_text()
    assert "not trusted" in fleet("join", url, status=3).stderr
    assert "wants a password" in fleet("join", url, *ca, status=3).stderr
    fleet("join", url, *ca, "--password-file", folder / "password")
    assert (tmp_path / "home" / "joined.json").stat().st_mode & 0o077 == 0
    fleet("tune", write_task(tmp_path / "t"))

    with_password = f"--field=rediss://:{password}@127.0.0.1:{port}?ssl_ca_certs={ca[1]}"
    agent = fleet.start("agent", "--box", "a", with_password, FLEET_HOME=tmp_path / "other")
    wait_for(lambda: "took" in agent.log.read_text())
    for process in agent, server:
        assert (
            password
            not in " ".join(psutil.Process(process.pid).cmdline()) + process.log.read_text()
        )

    viewer = {"FLEET_HOME": tmp_path / "viewer"}
    secret = "--password-file", folder / "viewer-password"
    fleet("join", url.replace("//", "//viewer@"), *ca, *secret, **viewer)
    assert len(fleet.json("trials", **viewer)) == 3
    assert "may write" in fleet("tasks", "pause", "t", status=3, **viewer).stderr
    assert (
        "may write"
        in fleet(
            "agent",
            "--box",
            "b",
            "--replay",
            write(tmp_path / "r.json", cache()),
            status=3,
            **viewer,
        ).stderr
    )


@pytest.mark.slow
def test_the_right_to_read_is_enough_for_every_listing(fleet, server, tmp_path):
    server.client.execute_command(*["ACL", "SETUSER", "look", "on", ">p/w@", "~*", "+@read"])
    url = server.url.replace("//", "//look:p%2Fw%40@")
    assert fleet.json("tasks", "--field", url) == []
    fleet("tune", write_task(tmp_path / "t"), "--field", server.url)
    for words in LISTINGS:
        mine, theirs = (fleet.json(*words.split(), FLEET_URL=each) for each in (server.url, url))
        assert mine == theirs
    with closing(open_field(url)) as field:
        assert len(FieldReader(field).snapshot().winners) == 1


@pytest.mark.slow
def test_fleets_share_a_server_by_their_prefixes(fleet, server, tmp_path):
    server.client.set("theirs", "kept")
    url = f"{server.url}?prefix=red"
    fleet("tune", write_task(tmp_path / "t"), FLEET_URL=url)
    assert {key.partition(b":")[0] for key in server.client.scan_iter()} == {b"red", b"theirs"}
    assert fleet.json("tasks", FLEET_URL=server.url) == []
    fleet("tasks", "delete", "t", "--yes", FLEET_URL=url)
    left = {key.decode().split(":")[1] for key in server.client.scan_iter("red:*")}
    assert left == {"layout", "identity", "revisions", "bodies", "order"}
    assert server.client.get("theirs") == b"kept"
    assert not [name for name in server.client.info("commandstats") if "flush" in name]


@pytest.mark.slow
def test_an_agent_follows_a_sentinels_failover(fleet, tmp_path):
    first, second, watcher = (free_port() for _ in range(3))
    with ExitStack() as stack:

        def start(port, settings, *more):
            (folder := tmp_path / str(port)).mkdir()
            (file := folder / "conf").write_text(f"bind 127.0.0.1\nport {port}\n{settings}")
            process = subprocess.Popen(
                [find_server(), file, *more],
                cwd=folder,
                stdout=subprocess.DEVNULL,
                env={"LC_ALL": "C"},
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        guarded = "requirepass secret\nmasterauth secret\nrepl-diskless-sync-delay 0\n"
        master = start(first, guarded)
        start(second, f"{guarded}replicaof 127.0.0.1 {first}\n")
        wait_for(lambda: answers(f"redis://127.0.0.1:{second}"))
        replica = stack.enter_context(redis.Redis("127.0.0.1", second, password="secret"))
        wait_for(lambda: replica.info()["master_link_status"] == "up")
        watch = (
            f"monitor m 127.0.0.1 {first} 1",
            "auth-pass m secret",
            "down-after-milliseconds m 2000",
            "failover-timeout m 4000",
        )
        start(watcher, "".join(f"sentinel {line}\n" for line in watch), "--sentinel")
        url = f"redis+sentinel://:secret@127.0.0.1:1,127.0.0.1:{watcher}/m"
        wait_for(lambda: answers(url))
        replay = (
            "--replay",
            write(tmp_path / "r.json", cache()),
            "--speed",
            20,
            "--strategy",
            "random",
        )
        agent = fleet.start(
            "agent", "--box", "a", *replay, "--budget", 60, "--until-idle", FLEET_URL=url
        )
        wait_for(lambda: "12/60" in agent.log.read_text())
        master.kill()
        assert "secret" not in fleet.finish(agent).stderr
        assert replica.info()["role"] == "master"
        assert fleet.json("dump", tmp_path / "dump", FLEET_URL=url)["trials"] == 60


@pytest.mark.parametrize(
    "path", ["../escaped", "a/../../escaped", "{}/escaped", ".", "k.c/x", "a\0"]
)
def test_a_file_from_the_field_cannot_land_outside_its_folder(fleet, tmp_path, path):
    version = fleet.json("submit", write_task(tmp_path / "t"))["version"]
    with closing(open_field(None)) as field:
        extra = {path.format(tmp_path): File(b"x")}
        amend(field, Bundle, version, lambda now: Bundle(now.spec, now.files | extra))
    assert "the task's file" in fleet("agent", "--box", "a", "--until-idle", status=1).stderr
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("url", "name", "user", "password"),
    [
        ("redis://Host", "redis://host:6379", "", ""),
        ("redis://:a/b@c#d@h:1/2", "redis://h:1?db=2", "", "a/b@c#d"),
        (
            "rediss://u:%40@[::1]:5?prefix=x&ssl_cert_reqs=none",
            "rediss://[::1]:5?prefix=x",
            "u",
            "@",
        ),
        ("unix:///run/user@1/s?password=a@b&db=0", "unix:///run/user@1/s", "", "a@b"),
        ("redis+sentinel://a,b:2/m", "redis+sentinel://a:26379,b:2/m", "", ""),
    ],
)
def test_a_url_is_parsed(url, name, user, password):
    address = parse_address(url)
    assert (address.name, address.user, address.password) == (name, user, password)
    assert parse_address(address.url).name == name


@pytest.mark.parametrize(
    "url",
    ["redis://:secret", "redis://h?prefix=a:secret", "redis://h?secret=1", "redis://h?prefix="],
)
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(InputError, match="cannot be read") as raised:
        parse_address(url)
    assert "secret" not in str(raised.value)
