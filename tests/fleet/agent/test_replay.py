import pytest

from tests.recordings import BEST, KNOBS, LEGAL, cache, time_of, write
from tests.support import wait_for, write_task
from tuner.interop.replay import Replay
from tuner.space.space import TooSparse


@pytest.fixture
def replay(fleet, tmp_path):
    """Runs a replaying agent in this process, or with `start` in a new one."""

    def run(box, *words, speed=1e6, start=False, status=0, **changes):
        path = write(tmp_path / f"{box}.json", cache(**changes))
        words = "agent", "--box", box, "--replay", path, "--speed", speed, *words
        return fleet.start(*words) if start else fleet(*words, status=status)

    return run


@pytest.mark.slow
def test_recordings_of_one_kernel_are_one_task_on_a_live_field(fleet, replay, server, monkeypatch):
    monkeypatch.setenv("FLEET_URL", server.url)
    terms = "--until-idle", "--budget", 200
    other = {"device_name": "Card Two", "knobs": dict(reversed(KNOBS.items()))}
    agents = [replay(box, *terms, start=True) for box in ("a", "twin")]
    agents.append(replay("b", *terms, start=True, **other))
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


@pytest.mark.slow
def test_the_matrix_shows_each_winner_on_the_other_devices(fleet, replay):
    other = {
        "device_name": "Two",
        "time": lambda config: 9 if config == BEST else 1 / config["tile"],
    }
    replay("a", "--until-idle", "--budget", 70)
    replay("b", "--until-idle", "--budget", 20, **other)
    one, two = fleet.json("winners", "--matrix")
    assert [(run["time_ms"], run["slowdown"]) for run in one["on"]] == [(2, 1), (9, 36)]
    assert two["on"][0]["time_ms"] in (None, time_of(two["config"]))
    assert "9.00 ms 36.00x" in fleet("winners", "--matrix").stdout


@pytest.mark.slow
def test_a_replay_takes_the_recorded_time_over_its_speed(fleet, replay):
    replay("a", "--until-idle", "--budget", 5, "--strategy", "exhaustive", speed=10)
    assert fleet.json("tasks")[0]["searches"][0]["elapsed_s"] >= 5 * 1.5 / 10


def test_a_subclass_of_input_error_fails_the_task_and_not_the_agent(fleet, replay, monkeypatch):
    def evaluate(*_):
        raise TooSparse("the rules leave too few configs.")

    monkeypatch.setattr(Replay, "evaluate", evaluate)
    assert "too few configs" in replay("a", "--until-idle", status=1).stderr
    assert fleet.json("tasks")[0]["state"] == "failed"


def test_a_replay_keeps_the_runs_terms_unless_it_gives_its_own(fleet, replay):
    replay("a", "--until-idle", "--budget", 7)
    replay("b", "--until-idle", "--seed", 3, device_name="Card Two")
    assert [trial["box"] for trial in fleet.json("trials")] == ["a"] * 7 + ["b"] * 7


@pytest.mark.slow
def test_a_replay_locks_its_box_name_but_no_core(fleet, replay, tmp_path):
    slow = replay("a", speed=0.001, start=True)
    wait_for(lambda: [box for box in fleet.json("status")["boxes"] if box["state"] == "searching"])
    assert "box 'a' is held" in replay("a", status=3).stderr
    assert fleet.json("tune", write_task(tmp_path / "t", name="real"))["complete"]
    slow.kill()
    slow.wait()
    replay("a", "--until-idle", "--budget", 3)
    assert [len(fleet.json("trials", name)) for name in ("blur", "real")] == [3, 3]


def test_a_replay_does_not_take_the_name_of_another_task(fleet, replay, tmp_path):
    version = fleet.json("submit", write_task(tmp_path / "t", name="blur"))["version"]
    replay("a", "--until-idle", "--budget", 2)
    mine, recorded = fleet.json("tasks")
    assert (mine["version"], mine["state"], recorded["state"]) == (version, "waiting", "done")
    assert recorded["name"].startswith("blur-")


def test_replay_options_are_checked(fleet, replay):
    assert "go with --replay" in fleet("agent", "--box", "a", "--budget", 3, status=2).stderr
    assert "--speed: 0 should be above 0" in replay("a", speed=0, status=2).stderr
    assert "Leave out --device" in replay("a", "--device", "cpu", status=2).stderr
