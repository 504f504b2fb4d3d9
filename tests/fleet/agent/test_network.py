"""Boxes in network namespaces of their own, on a server that listens beyond loopback."""

import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from benchmarks.chaos import trials_in
from fleet.field.sqlite import EmbeddedField
from tests.recordings import LEGAL, cache, write
from tests.support import COMMAND, needs, wait_for

SERVER = "10.77.0.1"


class Host:
    """A namespace, which lasts as long as its one process. None touches this machine's network."""

    def __init__(self, stack, hub=None):
        made = ("unshare", "-rn") if hub is None else (*hub.enter, "unshare", "-n")
        holder = subprocess.Popen([*made, "cat"], stdin=subprocess.PIPE)
        stack.enter_context(holder)
        wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n")
        self.pid = holder.pid
        self.enter = "nsenter", "-t", str(self.pid), "-U", "-n", "--preserve-credentials"
        self.fleet = *self.enter, *COMMAND

    def ip(self, *lines):
        for line in lines:
            subprocess.run([*self.enter, "ip", *line.split()], check=True)


@pytest.mark.slow
def test_boxes_that_are_cut_off_continue_and_each_config_counts_once(fleet, tmp_path):
    needs("unshare", "-rn", "ip", "link", "add", "type", "veth")
    with ExitStack() as stack:
        hub = Host(stack)
        hub.ip("link set lo up", f"addr add {SERVER}/32 dev lo")
        server = fleet.start("serve", "--listen", SERVER, command=hub.fleet)
        wait_for(lambda: "read-only access" in server.log.read_text())
        line = next(each for each in server.log.read_text().splitlines() if "fleet join" in each)
        password = tmp_path / "home" / "server" / "password"
        join = *line.split()[1:], "--password-file", password
        wait_for(lambda: fleet.start(*join, command=hub.fleet).wait() == 0)
        recording, agents = write(tmp_path / "r.json", cache()), []
        for n in 1, 2:
            box, own = Host(stack, hub), {"FLEET_HOME": tmp_path / f"box{n}"}
            hub.ip(f"link add v{n} type veth peer name eth0 netns {box.pid}")
            hub.ip(f"addr add 10.77.{n}.1/24 dev v{n}", f"link set v{n} up")
            box.ip(f"addr add 10.77.{n}.2/24 dev eth0", "link set eth0 up")
            box.ip(f"route add default via 10.77.{n}.1")
            refused = fleet("status", "--field", join[1], command=box.fleet, status=3, **own)
            assert "wants a password" in refused.stderr
            fleet(*join, command=box.fleet, **own)
            agents.append((box, own))
        terms = "--speed", 15, "--budget", LEGAL, "--strategy", "random", "--until-idle"
        started = []
        for n, (box, own) in enumerate(agents, 1):
            words = "agent", "--box", n, "--replay", recording, *terms
            started.append(agent := fleet.start(*words, command=box.fleet, **own))
            wait_for(lambda agent=agent: "tried" in agent.log.read_text())
            hub.ip(f"link set v{n} down")
        for agent in started:
            wait_for(lambda agent=agent: "winner" in agent.log.read_text())
        hub.ip("link set v1 up", "link set v2 up")
        logs = [fleet.finish(agent).stderr for agent in started]
        assert all("cannot reach" in log.lower() and "is back" in log for log in logs)

        made = set()
        for path in tmp_path.glob("box*/spool/*.sqlite"):
            with closing(EmbeddedField(path)) as spool:
                made |= {record.id for record in trials_in(spool)}
        dumped = fleet.json("dump", tmp_path / "dump", command=hub.fleet)
        assert dumped["trials"] == len(made) > LEGAL
        (task,) = fleet.json("tasks", command=hub.fleet)
        assert task["searches"][0]["tried"] == len(fleet.json("trials", command=hub.fleet)) == LEGAL
        assert password.read_text() not in server.log.read_text() + "".join(logs)
