import json
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support import edit

X = np.arange(12, dtype=np.float32).reshape(3, 4)
PROGRAM = """
import dataclasses, json, sys, time
import numpy as np
import tuner

calls = []
def slow(x): calls.append("slow"); time.sleep(0.02); return x * 2
def quick(x): calls.append("quick"); return x + x
double = tuner.Variants("double", {"slow": slow, "quick": quick})
assert double(np.ones(int(sys.argv[1]))).sum() == 2 * int(sys.argv[1])
print(json.dumps(dataclasses.asdict(double.last) | {"calls": calls}))
"""


def slow(x):
    time.sleep(0.02)
    return 2 * x


def test_one_process_times_and_every_other_runs_only_the_winner(fleet, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)

    def run(*sizes):
        started = [fleet.start(size, command=[sys.executable, program]) for size in sizes]
        return [json.loads(fleet.finish(each).stdout) for each in started]

    later, first = sorted(run(8, 8), key=lambda each: each["timed"])
    assert (first["timed"], first["variant"], first["verdict"]) == (True, "quick", "faster")
    assert later == first | {"timed": False, "calls": ["quick"]}
    assert [each["timed"] for each in run(8, 9)] == [False, True]
    edit(program, "calls = []", "# A remark moves the lines.\ncalls = []")
    assert not run(8)[0]["timed"]
    edit(program, "x + x", "x + x + 1")
    (changed,) = run(8)
    assert (changed["variant"], list(changed["rejected"])) == ("slow", ["quick"])


def test_a_variant_that_is_wrong_in_any_way_is_rejected_with_its_cause():
    def damages(x):
        x *= 2
        return x

    variants = {
        "wrong": lambda x: 3 * x,
        "flat": lambda x: 2 * x.ravel(),
        "nan": lambda x: x * np.nan,
        "raises": lambda x: x.nothing,
        "damages": damages,
        "slow": slow,
    }
    double, x = tuner.Variants("double", variants, reference=lambda x: 2.0 * x), X.copy()
    assert np.array_equal(double(x), 2 * X)
    assert np.array_equal(x, X)
    assert (double.last.variant, double.last.oracle) == ("slow", "reference")
    causes = ["11 of 12 values", "shape (12,)", "nan", "AttributeError", "its arguments"]
    assert all(c in flaw for c, flaw in zip(causes, double.last.rejected.values(), strict=True))


def test_work_in_place_is_done_to_the_callers_array_just_once():
    def add(x, by):
        x += by

    def add_slowly(x, by):
        time.sleep(0.02)
        x += by

    raise_by, x = tuner.Variants("add", {"slowly": add_slowly, "add": add}), X.copy()
    raise_by(x, by=1.0)
    assert np.array_equal(x, X + 1)
    assert (raise_by.last.variant, raise_by.last.oracle) == ("add", "baseline")


def test_a_choice_is_for_one_device_type_and_layout_and_can_be_forgotten(tmp_path):
    def timed(x, variants=None, **options):
        variants = variants or tuner.Variants("double", {"slow": slow}, **options)
        variants(x)
        return variants.last.timed

    kept = tuner.Variants("double", {"slow": slow})
    assert [timed(X, kept), timed(X + 1, kept), timed(X)] == [True, False, False]
    assert all([timed(X.astype(float)), timed(np.asfortranarray(X)), timed(X, device="other")])
    kept.forget()
    assert timed(X, kept)
    (file,) = Path(tmp_path, "home", "variants").glob("*/*.json")
    file.write_text("{")
    assert [timed(X), timed(X)] == [True, False]


def test_with_no_right_variant_nothing_is_run_or_cached():
    double = tuner.Variants("double", {"thrice": lambda x: 3 * x}, reference=slow)
    for _ in range(2):
        with pytest.raises(tuner.TuningError, match=r"no variant is right\. thrice: 11 of 12"):
            double(X)


def test_an_array_on_a_gpu_needs_a_way_to_wait_for_it():
    class OnGpu:
        shape, dtype, device = (3,), "float32", "cuda:0"

    with pytest.raises(tuner.InputError, match="is on cuda:0"):
        tuner.Variants("double", {"slow": slow})(OnGpu())
