import pytest

from tests.recordings import BEST, KNOBS, LEGAL, cache, time_of, write
from tests.support import wait_for, write_task


@pytest.fixture
def replay(fleet, tmp_path):
    def start(box, *words, speed=1e6, **changes):
        path = write(tmp_path / f"{box}.json", cache(**changes))
        return fleet.start("agent", "--box", box, "--replay", path, "--speed", speed, *words)

    return start


def test_recordings_of_one_kernel_are_one_task_on_a_live_field(fleet, replay, server, monkeypatch):
    monkeypatch.setenv("FLEET_URL", server.url)
    terms = "--until-idle", "--budget", 200
    other = {"device_name": "Card Two", "knobs": dict(reversed(KNOBS.items()))}
    agents = [replay("a", *terms), replay("twin", *terms), replay("b", *terms, **other)]
    for agent in agents:
        fleet.finish(agent)
    (task,) = fleet.json("tasks")
    assert (task["name"], task["state"], task["shapes"]) == ("blur", "done", [{"X": 512, "Y": 256}])
    trials = fleet.json("trials", "blur")
    assert len(trials) == 2 * LEGAL
    assert all(t["time_ms"] == time_of(t["config"]) for t in trials if t["status"] == "ok")
    winners = [(w["device"], w["config"], w["verdict"]) for w in fleet.json("winners")]
    assert winners == [("Card One", BEST, "faster"), ("Card Two", BEST, "faster")]
    assert "It comes from a recording." in fleet("trials", "--show", trials[0]["id"]).stdout


def test_the_matrix_shows_each_winner_on_the_other_devices(fleet, replay):
    other = {
        "device_name": "Two",
        "time": lambda config: 9 if config == BEST else 1 / config["tile"],
    }
    fleet.finish(replay("a", "--until-idle", "--budget", 70))
    fleet.finish(replay("b", "--until-idle", "--budget", 20, **other))
    one, two = fleet.json("winners", "--matrix")
    assert [(run["time_ms"], run["slowdown"]) for run in one["on"]] == [(2, 1), (9, 36)]
    assert two["on"][0]["time_ms"] in (None, time_of(two["config"]))
    assert "9.00 ms 36.00x" in fleet("winners", "--matrix").stdout


def test_a_replay_takes_the_recorded_time_over_its_speed(fleet, replay):
    fleet.finish(replay("a", "--until-idle", "--budget", 5, "--strategy", "exhaustive", speed=10))
    assert fleet.json("tasks")[0]["searches"][0]["elapsed_s"] >= 5 * 1.5 / 10


def test_a_replay_keeps_the_terms_of_the_run_that_it_does_not_give(fleet, replay):
    fleet.finish(replay("a", "--until-idle", "--budget", 7))
    fleet.finish(replay("b", "--until-idle", "--seed", 3, device_name="Card Two"))
    assert [trial["box"] for trial in fleet.json("trials")] == ["a"] * 7 + ["b"] * 7


def test_a_replay_holds_its_name_and_no_core(fleet, replay, tmp_path):
    slow = replay("a", speed=0.001)
    wait_for(lambda: [box for box in fleet.json("status")["boxes"] if box["state"] == "searching"])
    assert "box 'a' is held" in fleet.finish(replay("a"), status=3).stderr
    assert fleet.json("tune", write_task(tmp_path / "t", name="real"))["complete"]
    slow.kill()
    slow.wait()
    fleet.finish(replay("a", "--until-idle", "--budget", 3))
    assert [len(fleet.json("trials", name)) for name in ("blur", "real")] == [3, 3]


def test_a_replay_leaves_another_task_its_name(fleet, replay, tmp_path):
    version = fleet.json("submit", write_task(tmp_path / "t", name="blur"))["version"]
    fleet.finish(replay("a", "--until-idle", "--budget", 2))
    mine, recorded = fleet.json("tasks")
    assert (mine["version"], mine["state"], recorded["state"]) == (version, "waiting", "done")
    assert recorded["name"].startswith("blur-")


def test_options_of_a_replay_need_one(fleet, replay):
    assert "go with --replay" in fleet("agent", "--box", "a", "--budget", 3, status=2).stderr
    assert "--speed: 0 should be above 0" in fleet.finish(replay("a", speed=0), status=2).stderr
    assert "Leave out --device" in fleet.finish(replay("a", "--device", "cpu"), status=2).stderr
