"""Where the inputs and the right outputs come from."""

import numpy as np
import pytest

from tests.support import ARGS, DOUBLE, edit, write_task

pytestmark = pytest.mark.slow

SORTED = "for (int i = 1; i < n; i++) if (x[i] <= x[i - 1]) abort();" + DOUBLE
BY_MODE = (
    "burn(MODE ? MODE == 1 : 8); for (int i = 0; i < n; i++) y[i] = x[i] * (MODE == 2 ? 3 : 7);"
)


def with_data(folder, data):
    args = ARGS.replace('role = "in",', f'role = "in", data = "{data}",')
    return write_task(folder, SORTED, "MODE = [0]", args=args)


def by_baseline(folder, body=BY_MODE, **options):
    edit(write_task(folder, body, **options) / "task.toml", "ref.py:ref", "baseline")
    return folder


def test_what_only_matches_the_baseline_says_so_wherever_it_is_shown(fleet, tmp_path):
    task = by_baseline(tmp_path / "t", top="check_shapes = [{ N = 7 }]")
    caveat = "baseline's output"
    assert caveat in fleet("check", task).stdout
    assert caveat in fleet("tune", task).stdout
    (winner,) = fleet.json("winners")
    assert (winner["config"], winner["oracle"]) == ({"MODE": 1}, "baseline")
    trials = {t["config"]["MODE"]: (t["status"], t["oracle"]) for t in fleet.json("trials")}
    assert (trials[1], trials[2][0]) == (("ok", "baseline"), "wrong")
    for words in ["winners"], ["export", "--format", "header"], ["report", "-o", "-"]:
        assert caveat in fleet(*words).stdout.replace("&#x27;", "'")
    assert caveat in fleet("export", "--format", "flags").stderr


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "writes only in part"),
        ("abort();", "crash"),
        (DOUBLE + "y[n] = 1;", "past"),
        ("for (int i = 0; i < n; i++) y[i] += x[i];", "inout"),
        ("for (int i = 0; i < n; i++) y[i] = rand();", "gives different outputs"),
    ],
)
def test_a_baseline_that_shows_itself_wrong_cannot_be_the_reference(fleet, tmp_path, body, cause):
    report = fleet.json("tune", by_baseline(tmp_path / "t", body), status=2)
    assert (report["outcome"], report["winners"]) == ("pre-search-failure", [])
    assert cause in report["errors"][0]


def test_inputs_come_from_a_file_and_another_file_is_another_search(fleet, tmp_path):
    task = with_data(tmp_path / "t", "my x.npy")
    np.save(task / "my x.npy", np.arange(1000, dtype=np.float32))
    assert len(fleet.json("tune", task)["winners"]) == 1
    np.save(task / "my x.npy", -np.arange(1000, dtype=np.float32))
    assert "crash" in str(fleet.json("tune", task, status=1))


def test_inputs_come_from_a_function_for_each_shape(fleet, tmp_path):
    task = with_data(tmp_path / "t", "inputs.py:rising")
    (task / "inputs.py").write_text("def rising(rng, N): return (rng.random(N) + 1).cumsum()")
    trials = fleet.json("check", task, "--shape", "N=5", "--shape", "N=900")
    assert [each["status"] for each in trials] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("short.npy", "shape (5,)"),
        ("objects.npy", "objects.npy"),
        ("none.npy", "none.npy"),
        ("inputs.py:Rising", "Did you mean 'rising'"),
        ("inputs.py:rising", "takes 'M'"),
        ("inputs.py", "should name a .npy file"),
    ],
)
def test_data_that_does_not_fit_is_explained(fleet, tmp_path, data, message):
    task = with_data(tmp_path / "t", data)
    np.save(task / "short.npy", np.zeros(5))
    np.save(task / "objects.npy", np.array([{}] * 1000))
    (task / "inputs.py").write_text("def rising(M): ...")
    assert message in fleet("check", task, status=2).stderr
