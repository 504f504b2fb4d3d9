import numpy as np
import pytest

import tuner
from tests.support import BURN, HEADERS, QUICK

SOURCE = f"""{HEADERS}{BURN}
void twice(float *y, const float *x, int n) {{
    if (MODE == 3) abort();
    burn(MODE == 0 ? 8 : MODE == 1 ? 0.5 : 0);
    for (int i = 0; i < n; i++) y[i] = (MODE == 2 ? 3 : 2) * x[i];
}}"""
X = np.arange(100, dtype=np.float32)
Y = np.zeros_like(X)


def tune(source=SOURCE, args=(Y, X, 100), knobs=None, **options):
    knobs = knobs or {"MODE": range(4)}
    return tuner.tune(source, args, knobs, timing=QUICK.values(), **options)


def test_the_fastest_right_config_is_found_and_then_cached_for_the_command_line(fleet, capsys):
    tuned = tune(expected={"y": 2 * X})
    assert (tuned.flags, tuned.verdict, tuned.oracle) == (["-DMODE=1"], "faster", "reference")
    assert (tuned.shape, tuned.new_trials, Y.any()) == ({"n": 100}, 4, False)
    assert "1 rejected, wrong" in capsys.readouterr().err

    again = tune(args={"n": np.int32(100), "x": X, "y": Y}, expected={"y": 2 * X}, quiet=True)
    assert (again.new_trials, again.time_ms, capsys.readouterr().err) == (0, tuned.time_ms, "")
    assert [each["config"] for each in fleet.json("winners", "twice")] == [{"MODE": 1}]


def test_other_data_is_checked_anew_however_large():
    x = np.ones(300_000, np.float32)
    call = {"args": (x * 0, x, x.size), "knobs": {"MODE": [1]}}
    assert tune(**call, expected={"y": 2 * x}).new_trials == 1
    x[-1] = 5
    with pytest.raises(tuner.TuningError, match="wrong"):
        tune(**call, expected={"y": np.full_like(x, 2)})


def test_with_nothing_expected_the_result_says_that_it_only_matches_the_baseline(tmp_path, capsys):
    (file := tmp_path / "my kernel é.c").write_text(SOURCE)
    tuned = tune(file)
    assert (tuned.config, tuned.oracle) == ({"MODE": 1}, "baseline")
    assert "Give `expected`" in capsys.readouterr().err


def test_a_build_error_is_raised_with_the_compilers_words():
    with pytest.raises(tuner.TuningError, match="nowhere"):
        tune(SOURCE.replace("x[i]", "nowhere"))


def test_an_opencl_kernel_is_known_by_its_source(selector_for):
    source = """__kernel void twice(__global float *y, __global const float *x, int n) {
        int i = get_global_id(0); if (i < n) y[i] = 2 * x[i]; }"""
    launch = {"grid": ["ceil(n / B)"], "block": ["B"], "device": selector_for("opencl")}
    assert tune(source, knobs={"B": [16, 32]}, expected={"y": 2 * X}, **launch).new_trials == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": (Y, X)}, r"takes 3 arguments \(y, x, n\)"),
        ({"args": {"y": Y, "X": X, "n": 1}}, "Did you mean 'x'"),
        ({"args": (Y, X.astype(float), 100)}, r"x.astype\(numpy.float32\)"),
        ({"args": (Y, list(X), 100)}, "should be a numpy array"),
        ({"args": (Y, X.reshape(10, 10).T, 100)}, "column-major"),
        ({"args": (Y, X, 1.5)}, "'int n' cannot be 1.5"),
        ({"expected": {"Y": X}}, "Did you mean 'y'"),
        ({"expected": {"y": X[:5]}}, r"shape \(5,\)"),
        ({"roles": {"y": "Out"}}, "Did you mean 'out'"),
        ({"rules": ["mode > 0"]}, "Did you mean 'MODE'"),
        ({"baseline": {"MODE": 9}}, "not among"),
        ({"entry": "Twice"}, "Did you mean 'twice'"),
        ({"strategy": "Random"}, "Did you mean 'random'"),
        ({"budget": 0}, "budget"),
        ({"source": "nowhere.c"}, "cannot be read"),
    ],
)
def test_a_slip_is_named_without_a_word_of_files_that_the_caller_never_saw(options, message):
    with pytest.raises(tuner.InputError, match=message) as raised:
        tune(**options)
    assert "task.toml" not in str(raised.value)
    assert "arrays.py" not in str(raised.value)


def test_a_kernel_that_writes_only_a_part_is_told_of_roles():
    half = {"args": (Y, X, 50), "knobs": {"MODE": [1]}, "expected": {"y": 2 * X * (X < 50)}}
    with pytest.raises(tuner.TuningError, match='"inout" in `roles`'):
        tune(**half)
    assert tune(**half, roles={"y": "inout"}).verdict == "tied"


def test_winners_for_other_sizes_stay_until_the_source_changes(fleet, tmp_path):
    def at(n, source=SOURCE, factor=1):
        x = factor * X[:n]
        tune(source, (0 * x, x, n), {"MODE": [1]}, expected={"y": 2 * x}, flags="-O1 -g")
        return sorted(each["shape"]["n"] for each in fleet.json("winners"))

    assert [at(100), at(50), at(70), at(50, factor=3)] == [[100], [50, 100], *[[50, 70, 100]] * 2]
    fleet("export", "--device", "cpu", "--to", tmp_path / "w.json")
    assert tuner.look_up(tmp_path / "w.json", "twice", "cpu", {"n": 100}).config == {"MODE": 1}
    loosely = "--margin", 0.99, "--slowdown", 1000
    assert [each["state"] for each in fleet.json("verify", *loosely)] == ["holds"] * 3
    first, *others = fleet.json("trials")
    assert (first["shape"], len(others)) == ({"n": 100}, 2)
    assert fleet.json("check", "twice", "--trial", first["id"])[0]["shape"] == {"n": 100}
    assert at(50, SOURCE.replace("abort()", "return")) == [50]


def test_an_array_that_is_written_is_expected_or_is_called_scratch():
    source = "void f(float *y, float *z) { z[0] = MODE; y[0] = 1; }"
    call = source, (Y[:1], Y[:1]), {"MODE": [1]}
    with pytest.raises(tuner.InputError, match=r"role of z is 'out'.*'scratch'"):
        tune(*call, expected={"y": [1]})
    assert tune(*call, expected={"y": [1]}, roles={"z": "scratch"}).config == {"MODE": 1}


@pytest.mark.parametrize(
    ("head", "knob", "message"),
    [
        ("#ifndef MODE\n#define MODE 1\n#endif", "Mode", "no 'Mode'. Did you mean 'MODE'"),
        ("#if !defined(MODE)\n#define MODE 1\n#endif", "mode", "Did you mean 'MODE'"),
        ("#define MODE 1", "MODE", "defines it, whatever the config says"),
    ],
)
def test_a_knob_that_the_source_would_ignore_is_refused(head, knob, message):
    with pytest.raises(tuner.InputError, match=message):
        tune(f"{head}\n{SOURCE}", knobs={knob: [0, 1]})


def test_a_reference_of_nothing_but_nans_is_refused():
    with pytest.raises(tuner.InputError, match="only NaNs for 'y'"):
        tune(expected={"y": X * np.nan})
