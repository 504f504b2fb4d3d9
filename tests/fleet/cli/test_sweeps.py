"""Sweeps in `simulate`, `agent --replay`, `import` and `export`."""

import gzip
from collections import Counter

import pytest

from tests import recordings
from tests.sweeps import KNOBS, SHAPES, configs_at, sweep, time_of, write
from tuner.core.config import key_of

ROWS = sum(len(configs_at(shape)) for shape in SHAPES)
ODD = (
    "shape.M,knob.SPLIT,knob.PARTS,knob.FLAG,knob.RATIO,time_ms,cost_s\n"
    "8,false,,'-O2,0.5,2.0,3.0\n"
    "8,true,2,'=1+1,1.0,1.5,0.25\n"
    "8,true,4,plain,1.0,,7.0\n"
)


@pytest.fixture
def one(tmp_path):
    return sweep(tmp_path / "one.csv.gz")


@pytest.fixture
def workload(tmp_path):
    return write(tmp_path / "model.csv", "N,M,calls\n64,256,100\n1024,4096,2\n")


def places(trials):
    return [key_of([trial["shape"], trial["config"]]) for trial in trials]


def test_every_row_is_a_trial_with_its_time_and_cost(fleet, tmp_path):
    (box,) = fleet.json("simulate", sweep(tmp_path / "one.csv", cost_s=3))["boxes"]
    assert len(set(places(box["trials"]))) == len(box["trials"]) == ROWS
    for count, trial in enumerate(box["trials"], 1):
        assert trial["time_ms"] == time_of(trial["shape"], trial["config"])
        assert trial["status"] == ("ok" if trial["time_ms"] else "crash")
        assert trial["at_s"] >= 3 * count
    best = [min(filter(None, (time_of(s, c) for c in configs_at(s)))) for s in SHAPES]
    assert [winner["time_ms"] for winner in box["winners"]] == best
    assert (box["score"], box["optimum_ms"]) == pytest.approx((1, sum(best)))


def test_a_workload_chooses_the_shapes_and_weighs_the_score(fleet, one, workload):
    words = "simulate", one, "--workload", workload, "--budget", 2
    (box,) = fleet.json(*words)["boxes"]
    assert Counter(trial["shape"]["M"] for trial in box["trials"]) == {256: 2, 4096: 2}
    took = 0
    for shape, calls in ({"M": 256, "N": 64}, 100), ({"M": 4096, "N": 1024}, 2):
        took += calls * min(t["time_ms"] or 1e9 for t in box["trials"] if t["shape"] == shape)
    assert box["score"] == pytest.approx(box["optimum_ms"] / took)
    assert f"{box['score']:.1%}" in fleet(*words).stdout


@pytest.mark.slow
def test_twins_share_a_total_and_one_seed_gives_one_result(fleet, one):
    words = "simulate", one, one, "--total", 14, "--seed", 3
    boxes = fleet.json(*words)["boxes"]
    tried = places(trial for box in boxes for trial in box["trials"])
    assert len(tried) == len(set(tried)) == 14 and all(box["trials"] for box in boxes)
    assert fleet.json(*words)["boxes"] == boxes
    assert [len(box["trials"]) for box in fleet.json(*words, "--alone")["boxes"]] == [14, 14]


@pytest.mark.slow
def test_a_device_leaves_out_the_shapes_that_its_sweep_lacks(fleet, one, workload, tmp_path):
    part = sweep(tmp_path / "part.csv", SHAPES[:3])
    small, whole = fleet.json("simulate", part, one, "--budget", 2)["boxes"]
    assert (len(small["winners"]), len(whole["winners"])) == (3, len(SHAPES))
    done = fleet("simulate", part, one, "--budget", 2, "--workload", workload)
    assert "part.csv lacks 1 of the workload's 2 shapes" in done.stderr


def test_an_after_box_finishes_the_same_workload_first(fleet, one, workload):
    (box,) = fleet.json("simulate", one, "--after", one, "--workload", workload)["boxes"]
    assert (box["trials"], len(box["winners"])) == ([], 2)


def test_shapes_may_be_text_or_decimals(fleet, tmp_path):
    rows = "".join(f"{s},{a},{a}\n" for s in ("fp16,0.5", "bf16,0.5", "bf16,1") for a in (1, 2))
    path = write(tmp_path / "a.csv", "shape.TYPE,shape.DENSITY,knob.A,time_ms\n" + rows)
    chosen = write(tmp_path / "w.csv", "TYPE,DENSITY\nbf16,0.50\n")
    (box,) = fleet.json("simulate", path, "--workload", chosen)["boxes"]
    assert [trial["shape"] for trial in box["trials"]] == [{"TYPE": "bf16", "DENSITY": 0.5}] * 2


def test_a_workload_that_does_not_fit_is_refused(fleet, one, workload, tmp_path):
    other = write(tmp_path / "other.csv", "M,N\n16,64\n\n17,64\n")
    recording = recordings.write(tmp_path / "r.json", recordings.cache())
    for words, message in (
        ([one, "--workload", other], "other.csv: line 4: the shape M=17 N=64 is not in"),
        ([recording, "--workload", workload], "--workload is for sweeps"),
        ([one, "--total", 5], "5 is too few for 6 shapes"),
    ):
        assert message in fleet("simulate", *words, status=2).stderr


@pytest.mark.slow
def test_replays_on_a_live_field_join_one_task(fleet, one, workload, tmp_path):
    replay = "--speed", 1e6, "--until-idle", "--replay"
    fleet("agent", "--box", "a", *replay, one, "--workload", workload, "--budget", 9)
    wider = sweep(tmp_path / "two.csv", knobs=KNOBS | {"BLOCK": [32, 128]})
    fleet("agent", "--box", "b", *replay, wider)
    assert len(fleet.json("tasks")) == 1
    assert Counter(trial["device"] for trial in fleet.json("trials")) == {"one": 12, "two": 8}
    assert Counter(winner["device"] for winner in fleet.json("winners")) == {"one": 2, "two": 2}
    assert "Choose with --device" in fleet("export", "--format", "sweep", status=2).stderr
    fleet("export", "--device", "two", "--to", again := tmp_path / "again.csv.gz")
    (box,) = fleet.json("simulate", again)["boxes"]
    assert len(box["trials"]) == 8
    assert all(t["time_ms"] == time_of(t["shape"], t["config"]) for t in box["trials"])


def test_an_import_adds_every_shape_once(fleet, one, tmp_path):
    first, second = fleet.json("import", one), fleet.json("import", one)
    assert (first["task"], first["device"], first["shapes"]) == ("sweep", "one", len(SHAPES))
    assert (first["new_trials"], second["new_trials"]) == (ROWS, 0)
    trials = fleet.json("trials")
    assert len(trials) == ROWS
    assert all(trial["time_ms"] == time_of(trial["shape"], trial["config"]) for trial in trials)
    assert fleet.json("import", sweep(tmp_path / "two.csv"))["task"] == "sweep"
    assert fleet.json("import", write(tmp_path / "odd.csv", ODD))["task"].startswith("sweep-")


def test_inactive_knobs_failures_costs_and_text_survive_import_and_export(fleet, tmp_path):
    fleet("import", path := write(tmp_path / "odd.csv", ODD))
    configs = [trial["config"] for trial in fleet.json("trials")]
    assert {"SPLIT": False, "FLAG": "-O2", "RATIO": 0.5} in configs
    fleet("export", "--to", again := tmp_path / "again.csv.gz")
    assert gzip.decompress(again.read_bytes()).decode() == ODD.replace(",1.0,", ",1,")
    (box,) = fleet.json("simulate", path)["boxes"]
    assert [trial["config"] in configs for trial in box["trials"]] == [True] * len(configs)


def test_with_no_trial_there_is_no_sweep(fleet, tmp_path):
    fleet("export", "--to", path := tmp_path / "a.csv.gz", status=1)
    assert not path.exists()
