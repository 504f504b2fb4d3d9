"""`fleet tasks` and `fleet release`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fleet.control.releases import freeze, releases
from fleet.field import open_field
from tests.recordings import BEST, cache, write
from tests.support import blocks_at, wait_for, write_task


@pytest.mark.slow
def test_tune_waits_during_a_pause_and_ends_on_a_cancel(fleet, tmp_path):
    folder = write_task(tmp_path / "t", blocks_at(1, tmp_path), tables="[limits]\nrun = 600")
    tune = fleet.start("tune", folder, "--strategy", "exhaustive")
    wait_for((tmp_path / "reached").exists)
    fleet("submit", folder, "--budget", 200)
    assert fleet.json("tasks", "pause", "t")["state"] == "paused"
    wait_for(lambda: "Paused" in tune.log.read_text())
    (tmp_path / "reached").unlink()
    fleet("tasks", "resume", "t")
    wait_for((tmp_path / "reached").exists)
    fleet("tasks", "cancel", "t")
    assert "was cancelled" in fleet.finish(tune, status=1).stderr
    assert "Submit it again" in fleet("tasks", "resume", "t", status=2).stderr
    assert (fleet.json("tasks")[0]["state"], len(fleet.json("trials"))) == ("cancelled", 1)


def test_a_priority_outlives_a_run_and_a_pause_does_not(fleet, tmp_path):
    for name in "one", "two":
        fleet("submit", write_task(tmp_path / name, name=name))
    fleet("tasks", "prioritise", "one", "-3")
    fleet("tasks", "prioritise", "two")
    fleet("tasks", "pause", "two")
    fleet("submit", tmp_path / "two")
    assert [(t["priority"], t["state"]) for t in fleet.json("tasks")] == [
        (-3, "waiting"),
        (-2, "waiting"),
    ]
    assert "Did you mean 'two'?" in fleet("tasks", "pause", "twoo", status=2).stderr


@pytest.mark.slow
def test_a_release_is_frozen_and_compared(fleet, tmp_path):
    def replay(name):
        path = write(tmp_path / "r.json", cache(device_name=name))
        fleet(
            "agent",
            "--box",
            "a",
            "--replay",
            path,
            "--speed",
            1e6,
            "--budget",
            120,
            "--until-idle",
            "--strategy",
            "random",
        )

    assert "no winner" in fleet("release", status=1).stderr
    replay("One")
    first = fleet.json("release", "--note", "[b]first")
    assert (first["version"], first["winners"]) == (1, fleet.json("winners"))
    fleet("bans", "add", "block == 48", "--task", "blur", "--reason", "r")
    replay("One")
    replay("Two")
    assert fleet("release").stdout == "Release 2: 2 winners.\n"
    assert fleet.json("release", "show", "1") == first == fleet.json("release", "list")[0]
    changed, added = fleet.json("release", "compare", "1", "2")
    assert (changed["change"], changed["before"]["config"]) == ("new config", BEST)
    assert (added["change"], added["device"], added["before"]) == ("added", "Two", None)
    assert "block=48 to " in fleet("release", "compare", "v1").stdout
    assert "[b]first" in fleet("release", "list").stdout
    assert "The latest is 2." in fleet("release", "compare", "1", "9", status=2).stderr


@pytest.mark.parametrize("on_redis", [False, True])
def test_racing_releases_each_get_a_number_of_their_own(request, on_redis):
    url = request.getfixturevalue("server").url if on_redis else None

    def release(note):
        with closing(open_field(url)) as field:
            return freeze(field, [], note).version

    with ThreadPoolExecutor(8) as pool:
        given = dict(zip(pool.map(release, "abcdefghijkl"), "abcdefghijkl", strict=True))
    with closing(open_field(url)) as field:
        assert {each.version: each.note for each in releases(field)} == given
    assert sorted(given) == list(range(1, 13))
