"""The roofline, the tree and `init`, from the command line."""

import math
from contextlib import closing

import pytest

from fleet.control.peaks import peaks_of, record_of
from fleet.field import open_field
from fleet.field.codec import store
from tests.support import DOUBLE, QUICK, QUICK_FLAGS, SCALE, edit, logging_cc, write_task
from tuner.backends.devices import find_device
from tuner.isolate.child import never
from tuner.measure.peaks import PROBE
from tuner.task.file import load_task
from tuner.task.roofline import Peaks, Roofline

SCORED = 'flops = "N"\nbytes = "8 * N"\nbaseline = { A = 4, B = 1 }'
KNOBS = """
A = { values = [1, 2, 3, 4], wide = { min = 0, max = 9 } }
B = [1, 2]
C = { values = [5], when = "A != 3" }
"""


@pytest.fixture
def task(tmp_path, fleet):
    """Its score grows with A, and A = 3 has none."""
    fleet("peaks", "--gflops", 1, "--bandwidth", 0.008)
    model = 'bytes = "8 * N * (1 + A) + 0 * C"'
    return write_task(
        tmp_path / "t",
        f"burn(2); {DOUBLE}",
        KNOBS,
        SCORED,
        kernel=model,
        timing=QUICK | {"cache": "sustained"},
    )


def tried(fleet):
    return sorted((each["config"]["A"], each["config"]["B"]) for each in fleet.json("trials"))


@pytest.mark.slow
def test_winners_show_their_share_and_a_time_below_the_bound_is_suspect(fleet, task):
    (winner,) = fleet.json("tune", task, "--budget", 1)["winners"]
    roof = winner["roofline"]
    assert (roof["by"], roof["bound_ms"], roof["suspect"]) == ("memory", pytest.approx(1), False)
    assert roof["share"] == pytest.approx(1 / winner["time_ms"])
    assert f"{roof['share']:.0%}" in fleet("winners").stdout
    fleet("peaks", "--gflops", 1e-6)
    assert fleet.json("trials")[0]["roofline"]["suspect"]
    for words in ["winners"], ["trials"], ["tui", "--once", "--view", "winners"]:
        assert "suspect" in fleet(*words, COLUMNS=160).stdout


@pytest.mark.slow
def test_warm_data_is_not_bound_by_memory(fleet, task):
    (winner,) = fleet.json("tune", task, "--budget", 1, "--timing", "warm")["winners"]
    assert winner["roofline"]["by"] == "compute"


@pytest.mark.slow
def test_keep_fraction_keeps_ties_and_every_unscored_config(fleet, task):
    report = fleet.json("tune", task, "--keep-fraction", 0.1)
    assert tried(fleet) == [(1, 1), (1, 2), (3, 1), (3, 2), (4, 1)]
    assert report["complete"]
    fleet("tune", task, "--keep-fraction", 0.5)
    assert tried(fleet) == [(1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (3, 2), (4, 1)]


@pytest.mark.slow
def test_pick_runs_nothing_and_obeys_bans_and_the_menu(fleet, task):
    edit(task / "k.c", "burn(2);", "no such code")

    def pick(*words):
        (found,) = fleet.json("pick", task, *words)
        return found["config"]["A"], found["config"]["B"], found["source"]

    assert (pick(), pick("--wide")) == ((1, 1, "model"), (0, 1, "model"))
    fleet("submit", task)
    fleet("bans", "add", "A == 1", "--task", "t", "--reason", "r")
    assert pick() == (2, 1, "model")
    edit(task / "task.toml", "A = 4", "A = 3")
    assert pick() == (3, 1, "baseline")


@pytest.mark.slow
def test_pick_falls_back_on_the_baseline_and_says_why(fleet, tmp_path):
    assert "no 'bytes'" in fleet("pick", write_task(tmp_path)).stdout
    (found,) = fleet.json("pick", "gemm")
    assert (found["source"], found["config"]["WIDE"]) == ("baseline", False)
    assert "no peaks" in found["detail"]


@pytest.mark.slow
def test_peaks_are_measured_once(fleet):
    words = "tune", "reduce", "--shape", "ROWS=1,LENGTH=99", *QUICK_FLAGS, "--budget"
    assert "Measuring the peaks" in fleet(*words, 1).stderr
    (peaks,) = fleet.json("peaks")
    assert peaks["measured"] and 0.1 < peaks["gbytes_per_s"] < 2000 and 0.1 < peaks["gflops"] < 1e5
    assert "Measuring the peaks" not in fleet(*words, 2).stderr


@pytest.mark.slow
def test_a_short_run_measures_the_peaks_only_if_it_needs_them(fleet):
    words = "tune", "reduce", "--shape", "ROWS=1,LENGTH=99", *QUICK_FLAGS, "--time", "59s"
    fleet(*words, "--budget", 1)
    assert fleet.json("peaks") == []
    fleet(*words, "--budget", 2, "--keep-fraction", 0.5)
    assert [each["measured"] for each in fleet.json("peaks")] == [True]


def pretend_measured(gflops, bandwidth):
    with closing(open_field(None)) as field:
        record = record_of(find_device(None), Peaks(gflops, bandwidth))
        store(field, record.id, record)


@pytest.mark.slow
def test_peaks_that_a_search_beats_are_measured_again_and_the_highest_stands(fleet):
    pretend_measured(1e9, 1e-6)
    words = "tune", "reduce", "--shape", "ROWS=1,LENGTH=99", "--timing", "admit", "--budget", 1
    assert "as the best config beats them" in fleet(*words).stderr
    (peaks,) = fleet.json("peaks")
    assert peaks["gflops"] == 1e9 and peaks["gbytes_per_s"] > 0.01
    assert not fleet.json("winners")[0]["roofline"]["suspect"]
    pretend_measured(1e9, 1e-6)
    assert "Measuring" not in fleet(*words).stderr


def test_a_peak_that_was_set_gives_way_to_any_measurement():
    assert Peaks(2, 9).with_earlier(Peaks(5, 5)) == Peaks(5, 9)
    assert Peaks(2, 9).with_earlier(Peaks(5, 5, measured=False)) == Peaks(2, 9)


@pytest.mark.slow
def test_a_compiler_without_openmp_is_pointed_out(fleet, tmp_path):
    script, _ = logging_cc(tmp_path, 'case "$*" in *-fopenmp*) exit 1;; esac')
    words = "check", "reduce", "--shape", "ROWS=1,LENGTH=99", *QUICK_FLAGS
    assert "no OpenMP" in fleet(*words, CC=script, COLUMNS=300).stdout


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["opencl", "wgpu", "cuda", "hip"])
def test_the_probe_is_right_on_every_backend(backend, selector_for, open_ladder):
    ladder = open_ladder(
        PROBE, selector_for(backend), shapes=[{"N": 6144, "ROWS": 3, "TURNS": 8}], timing=QUICK
    )
    assert ladder.evaluate({"CHAINS": 8}, None, never).rejection is None


@pytest.mark.slow
def test_what_is_rejected_by_static_limits_is_never_built(fleet, task, tmp_path):
    edit(task / "task.toml", "[kernel.c]", '[kernel.c]\nneeds = { registers = "40 * (A < 4)" }')
    script, log = logging_cc(tmp_path)
    fleet("tune", task, "--wide", CC=script)
    assert sorted({a for a, _ in tried(fleet)}) == [4, 5, 6, 7, 8, 9]
    assert "-DA=4" in log.read_text() and "-DA=1" not in log.read_text()
    (tree,) = fleet.json("check", task, "--tree")
    assert (tree["open"], tree["refuted"], tree["excluded"]) == (2, 6, 12)
    assert "registers over the device's limit" in tree["children"][0]["reason"]
    assert "which --wide lifts" in fleet("check", task, "--tree", COLUMNS=120).stdout
    (tree,) = fleet.json("check", task, "--tree", "--wide")
    assert (tree["open"], tree["refuted"], tree["excluded"]) == (12, 8, 0)
    assert "No search will try" in fleet("check", task, "--config", "A=1").stderr
    edit(task / "task.toml", "A = 4", "A = 1")
    assert "registers over" in fleet("tune", task, status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ["tune", "gemm", "--unlock-margin", 0.9],
            "--unlock-margin: should be greater than or equal to 1",
        ),
        (["tune", "gemm", "--keep-fraction", 0], "--keep-fraction: should be greater than 0"),
        (["check", "gemm", "--config", "MR=5"], "With --wide, it is"),
        (["check", "gemm", "--tree", "--config", "MR=5"], "With --wide, it is"),
        (["tune", SCALE, "--keep-fraction", 0.5], "gives no 'bytes'"),
        (["tune", "conv2d", "--shape", "H=1,W=1,C=1,F=1,R=1,S=1,OH=2"], "OH is computed"),
        (["tune", "conv2d", "--shape", "H=1,W=1,C=1,F=1,R=1,S=1,STRIDE=0"], "STRIDE=0"),
        (["peaks", "--gflops", 5], "Give both"),
        (["peaks", "--gflops", "nan", "--bandwidth", 1], "should be positive"),
        (["init", "--family", "conv"], "Did you mean 'conv2d'"),
    ],
)
def test_bad_input_is_named(fleet, words, message):
    assert message in fleet(*words, status=2).stderr


def test_a_shape_has_one_spelling():
    shapes = [{"TB": 1, "TA": 0, "K": 3, "N": 2, "M": 1}]
    assert list(load_task("gemm", shapes).spec.shapes[0].items()) == [
        ("M", 1),
        ("N", 2),
        ("K", 3),
        ("TB", 1),
    ]


@pytest.mark.slow
def test_a_copied_family_stands_alone_and_nothing_is_overwritten(fleet, tmp_path):
    fleet("init", "--family", "matvec", "--to", folder := tmp_path / "my own")
    assert not any(file.is_symlink() for file in folder.iterdir())
    (trial,) = fleet.json("check", folder, "--shape", "ROWS=5,WIDTH=70", *QUICK_FLAGS)
    assert (trial["task"], trial["status"]) == ("my own", "ok")
    (folder / "matvec.c").write_text("mine")
    assert "there already" in fleet("init", "--family", "matvec", "--to", folder, status=2).stderr
    assert (folder / "matvec.c").read_text() == "mine"


@pytest.mark.parametrize(
    ("family", "given", "kind"),
    [
        ("gemm", {}, "float32"),
        ("gemm", {"T": "bfloat16"}, "bfloat16"),
        ("matmul", {"T": "float8_e5m2"}, "float8_e5m2"),
        ("qmatmul", {}, "int8"),
    ],
)
def test_a_narrow_type_is_bound_only_by_its_own_rate(family, given, kind):
    shape = {"M": 1024, "N": 1024, "K": 1024} | given
    task = load_task(family, [shape])
    model = Roofline(task, next(iter(task.spec.kernel)), shape)
    took_ms = 2 * 1024**3 / 1000e6  # At 1,000 GFLOP/s.
    assert model.roof({}, took_ms, Peaks(100, 1e6)).suspect == (kind == "float32")
    assert model.roof({}, took_ms, Peaks(100, 1e6, measured=False)).suspect
    assert model.roof({}, took_ms, Peaks(100, 1e6, by_type={kind: 2000})).share == pytest.approx(
        0.5
    )


def test_a_types_rate_is_set_beside_the_measured_peaks(fleet):
    words = "peaks", "--type", "float16", "--gflops", 900
    assert "no peaks yet" in fleet(*words, status=2).stderr
    with closing(open_field(None)) as field:
        record = record_of(find_device("cpu"), Peaks(100, 20))
        store(field, record.id, record)
    found = next(each for each in fleet.json(*words) if each["backend"] == "c")
    assert (found["gflops"], found["by_type"], found["measured"]) == (100, {"float16": 900}, True)
    for more in ["--bandwidth", 30], ["--gflops", 200, "--type", "float32"], ["--gflops", 300]:
        fleet("peaks", *more)
        with closing(open_field(None)) as field:
            rate = peaks_of(field, record.device, "c", record.cores).gflops_of("bfloat16")
        assert rate == (300 if 300 in more else math.inf)
    assert "float16 900.0" in fleet("peaks").stdout
    assert Peaks(200, 10).with_earlier(Peaks(100, 20, True, {"int8": 9})) == Peaks(
        200, 20, True, {"int8": 9}
    )
    assert "'float16'" in fleet("peaks", "--type", "half", "--gflops", 1, status=2).stderr
