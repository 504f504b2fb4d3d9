import os

import pytest

from tests.recordings import BEST, KNOBS, LEGAL, cache, t4, time_of, write
from tuner.core.config import key_of


@pytest.fixture
def one(tmp_path):
    return write(tmp_path / "one.json.gz", cache())


@pytest.fixture
def two(tmp_path):
    knobs = dict(reversed(KNOBS.items()))
    return write(tmp_path / "two.json", cache(lambda c: 9 / c["block"], knobs, device_name=""))


def configs(box):
    return [key_of(trial["config"]) for trial in box["trials"]]


def test_trials_have_the_recorded_times_failures_and_costs(fleet, one, tmp_path):
    (box,) = fleet.json("simulate", one, "--budget", 999, "--strategy", "exhaustive")["boxes"]
    assert (box["box"], box["recording"], len(set(configs(box)))) == ("Card One", one, LEGAL)
    statuses = {"RuntimeFailedConfig": "crash", "CompilationFailedConfig": "build-error"}
    spent_s = 0
    for trial in box["trials"]:
        took = time_of(trial["config"])
        expected = (statuses[took], None) if took in statuses else ("ok", took)
        assert (trial["status"], trial["time_ms"]) == expected
        spent_s += 1 if took in statuses else 1.5
        assert spent_s <= trial["at_s"] <= 1.15 * spent_s  # The gates take the rest.
    assert (box["winner"]["config"], box["winner"]["time_ms"], box["optimum_ms"]) == (BEST, 2, 2)
    assert not (tmp_path / "home").exists() and not (tmp_path / "locks").exists()


def test_a_speed_up_is_that_of_the_recorded_times_whatever_the_single_runs_say(fleet, tmp_path):
    document = cache()
    for entry in document["cache"].values():
        entry["times"] = [entry["tile"]] * 3
    path = write(tmp_path / "r.json", document)
    (box,) = fleet.json("simulate", path, "--budget", 999, "--strategy", "random")["boxes"]
    assert box["winner"]["speedup"] == pytest.approx(box["trials"][0]["time_ms"] / 2)


@pytest.mark.slow
def test_one_seed_gives_one_result(fleet, one, two):
    def run(seed, **environment):
        words = "simulate", one, two, one, "--budget", 40, "--seed", seed
        return fleet.json(*words, **environment)

    other_hashing = 2 if os.environ.get("PYTHONHASHSEED") == "1" else 1
    assert run(1, PYTHONHASHSEED=other_hashing) == run(1) != run(2)


def test_times_that_were_not_measured_change_nothing(fleet, one, tmp_path):
    (box,) = fleet.json("simulate", one, "--budget", 20)["boxes"]
    other = cache(lambda config: time_of(config) if key_of(config) in configs(box) else 0.01)
    (again,) = fleet.json("simulate", write(tmp_path / "x.json", other), "--budget", 20)["boxes"]
    assert again["trials"] == box["trials"]


@pytest.mark.slow
def test_twins_share_a_budget_and_finish_sooner_unless_alone(fleet, one, two):
    first, other, *twins = fleet.json("simulate", one, two, one, one, "--budget", 45)["boxes"]
    assert [box["box"] for box in (other, *twins)] == ["two", "Card One #2", "Card One #3"]
    shared = [key for box in (first, *twins) for key in configs(box)]
    assert len(shared) == len(set(shared)) == len(configs(other)) == 45
    alone = fleet.json("simulate", one, one, "--budget", 45, "--alone")["boxes"]
    assert [len(configs(box)) for box in alone] == [45, 45]
    ended_s = max(box["trials"][-1]["at_s"] for box in (first, *twins))
    assert ended_s < alone[0]["trials"][-1]["at_s"] / 2.5


@pytest.mark.slow
def test_a_box_after_others_starts_at_zero_and_their_twin_has_nothing_left(fleet, one, two):
    boxes = fleet.json("simulate", one, two, "--after", two, "--budget", 10)["boxes"]
    assert [len(box["trials"]) for box in boxes] == [10, 0]
    assert boxes[0]["trials"][0]["at_s"] == 1.5


def test_other_tasks_of_one_name_are_kept_apart(fleet, one, tmp_path):
    small = write(tmp_path / "small.json", cache(problem_size=[8]))
    boxes = fleet.json("simulate", one, small, write(tmp_path / "t4.json", t4()), "--budget", 9)
    assert [len(box["trials"]) for box in boxes["boxes"]] == [9, 9, 9]


@pytest.mark.slow
def test_without_json_it_draws_the_curves(fleet, one, two, tmp_path):
    tree = tmp_path / "tree.dot"
    text = fleet("simulate", one, two, "--budget", 200, "--strategy", "mcts", "--tree", tree).stdout
    top = next(line for line in text.splitlines() if line.startswith("100% ┤"))
    assert sum("\u2801" <= mark <= "\u28ff" for mark in top) > 10
    assert "block=48 tile=3 unroll=2 shared=1" in text and text.count("100.0%") == 2
    assert tree.read_text().count("digraph") == 2 and f"visits {LEGAL}" in tree.read_text()


def test_a_recording_in_which_nothing_works_has_no_good_result(fleet, tmp_path):
    path = write(tmp_path / "r.json", cache(lambda config: "RuntimeFailedConfig"))
    assert "configs tried works" in fleet("simulate", path, status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.json"], "missing.json: cannot be read"),
        (["--set", "offspring"], "cannot read 'offspring'"),
        (["--set", "offspring=3"], "auto has no setting 'offspring'. Did you mean 'evolve.offs"),
        (["--set", "beam.cap=many"], "beam.cap: should be a valid integer, not 'many'"),
        (["--set", "members=modl"], "Did you mean 'model'?"),
        (["--tree", "no/such/folder.dot"], "--tree:"),
    ],
)
def test_bad_input_is_named(fleet, one, words, message):
    assert message in fleet("simulate", one, *words, status=2).stderr
