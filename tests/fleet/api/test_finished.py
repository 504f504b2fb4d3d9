"""Repeating a finished run starts no agent, unless something has changed that could matter."""

from unittest import mock

import pytest

from fleet.agent.agent import Agent
from tests.support import edit, logging_cc, write_task

pytestmark = pytest.mark.slow


class AgentStarted(Exception):
    pass


def test_a_finished_run_is_repeated_only_while_nothing_has_changed(fleet, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    second.mkdir()
    first.mkdir()
    (second / "outer.h").write_text('#include "inner.h"\n')
    (second / "inner.h").write_text("#define UNUSED 1\n")
    flags = f'flags = ["-I{first}", "-I{second}"]'
    folder = write_task(
        tmp_path / "t", knobs="MODE = [0]", before="#include <outer.h>", kernel=flags
    )
    version, macros = tmp_path / "version", tmp_path / "macros"
    version.write_text("cc 1")
    macros.write_text("")
    script = f'[ "$1" = --version ] && exec cat "{version}"; set -- $(cat "{macros}") "$@"'
    cc, _ = logging_cc(tmp_path, script)

    def tune(*words, **environment):
        return fleet.json("tune", folder, *words, CC=cc, **environment)

    def needs_an_agent(*words, **environment):
        with mock.patch.object(Agent, "__init__", side_effect=AgentStarted):
            try:
                report = tune(*words, **environment)
            except AgentStarted:
                return True
        assert (report["outcome"], report["new_trials"]) == ("cache-replay", 0)
        assert report["winners"] == fleet.json("winners") != []
        assert fleet.json("tasks")[0]["state"] == "done"
        return False

    def finish():
        new_trials = tune()["new_trials"]
        assert not needs_an_agent()
        return new_trials

    assert finish() == 1
    assert needs_an_agent("--budget", 7)
    assert needs_an_agent(OMP_NUM_THREADS=3)
    for file, text in (version, "cc 2"), (macros, "-DNEW"), (folder / "k.c", None):
        old = file.read_text()
        file.write_text(text or old + "\n")
        assert needs_an_agent()
        file.write_text(old)
        assert not needs_an_agent()

    (first / "outer.h").touch()  # It hides the one in the second folder.
    assert needs_an_agent()
    (first / "outer.h").unlink()
    assert not needs_an_agent()
    edit(second / "inner.h", "1", "2")
    assert finish() == 1

    for note in (tmp_path / "home" / "finished").iterdir():
        note.write_bytes(note.read_bytes()[:50])
    assert needs_an_agent()
    assert finish() == 0
    fleet("tasks", "delete", "t", "--yes")
    assert finish() == 1
    fleet("bans", "add", "MODE == 5", "--task", "t", "--reason", "any")
    assert needs_an_agent()
