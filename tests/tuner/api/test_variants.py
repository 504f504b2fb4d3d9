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


@pytest.mark.slow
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


def rejected(right, other, *args, **options):
    variants = tuner.Variants("case", {"right": right, "other": other}, reference=right, **options)
    variants.forget()
    variants(*args)
    return list(variants.last.rejected)


def test_variants_are_checked_with_the_strides_and_the_overlap_of_the_callers_arrays():
    def as_if_packed(x):
        return np.lib.stride_tricks.as_strided(x, x.shape, (x.itemsize,)).sum()

    def reverse(x, out):
        out[:] = x[::-1].copy()

    def reverse_one_by_one(x, out):
        for i in range(len(x)):
            out[i] = x[-1 - i]

    x = np.arange(20.0)
    assert rejected(np.sum, as_if_packed, x) == []
    assert rejected(np.sum, as_if_packed, x[::2]) == ["other"]
    assert rejected(np.sum, lambda x: x.sum(), np.broadcast_to(x[::-3], (2, 7))) == []
    assert rejected(reverse, reverse_one_by_one, x[:10], x[10:]) == []
    assert rejected(reverse, reverse_one_by_one, x[:10], x[2:12]) == ["other"]


def test_a_choice_for_separate_arrays_is_not_taken_for_overlapping_ones():
    add = tuner.Variants("add", {"add": np.add})
    x = np.arange(20.0)
    timed = [(add(x[:5], x[at : at + 5]), add.last.timed)[1] for at in (5, 10, 2, 2)]
    assert timed == [True, False, True, False]


def test_a_variant_cannot_loosen_its_tolerance_by_a_narrower_type():
    def third(x):
        return x.astype(float) / 3

    assert rejected(third, lambda x: x / 3, X) == []
    assert rejected(third, lambda x: (x / 3).astype("f2"), X) == ["other"]
    assert rejected(third, lambda x: (x / 3).astype("f2"), X, tolerance=0.01) == []
    large = np.arange(10**8, 10**8 + 5)
    assert rejected(np.negative, lambda x: -x.astype("f4"), large) == ["other"]


class Model:
    def __init__(self):
        self.layers, self.own, self.calls = [Layer()], self, 0


class Layer:
    def __init__(self):
        self.weights = np.ones(4)


def test_what_the_reference_does_to_an_object_is_checked_and_done_once():
    def step(model):
        model.layers[0].weights *= -1

    def counted_step(model):
        model.calls += 1
        step(model)

    assert rejected(step, lambda model: None, Model()) == ["other"]
    assert rejected(step, counted_step, model := Model()) == []
    assert model.layers[0].weights.tolist() == [-1] * 4


@pytest.mark.parametrize("use", ["lambda x: own.quick(x)", "own.Quick()", "own.Quick().run"])
@pytest.mark.slow
def test_an_edit_of_a_modules_function_or_a_method_is_noticed(fleet, tmp_path, use):
    (module := tmp_path / "own.py").write_text(
        "def quick(x): return x + x\nclass Quick:\n"
        "    def __call__(self, x): return self.run(x)\n"
        "    def run(self, x): return self.step(x)\n"
        "    def step(self, x): return quick(x)\n"
    )
    text = PROGRAM.replace('"quick": quick', f'"quick": {use}')
    (program := tmp_path / "program.py").write_text(f"import own{text}")

    def run():
        started = fleet.start(8, command=[sys.executable, "-B", program])
        return json.loads(fleet.finish(started).stdout)

    assert [run()["timed"], run()["timed"]] == [True, False]
    edit(module, "x + x", "x + x + 1")
    assert list(run()["rejected"]) == ["quick"]
