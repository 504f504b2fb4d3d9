import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tuner

X = np.random.default_rng(0).uniform(-1, 1, (32, 32)).astype(np.float32)
CAUSAL = np.tri(32, dtype=bool)
OVER_READS = """
import json, numpy as np, tuner
from numpy.lib.stride_tricks import as_strided

def past(x): as_strided(x, (len(x) + 1,)).sum(); return 2 * x
def before(x): as_strided(x, (2,), (-4,)).sum(); return 2 * x
double = tuner.Variants("double", {"plain": lambda x: 2 * x, "past": past, "before": before})
double(np.arange(1001, dtype="f"))
print(json.dumps(double.last.rejected))
"""


def rejected(right, other, *args, **options):
    variants = tuner.Variants("case", {"right": right, "other": other}, **options)
    variants.forget()
    variants(*args)
    return variants.last.rejected.get("other")


def test_a_mask_does_not_excuse_the_rest_and_the_worst_element_is_named():
    def scores(q):
        return np.where(CAUSAL, q @ q.T, np.float32(-1e9))

    def one_off(q):
        return scores(q) + np.float32(0.1) * (np.arange(1024).reshape(32, 32) == 99)

    assert "The worst: result[3, 3] is" in rejected(scores, one_off, X)


def test_rounding_passes_where_nearly_everything_cancels():
    q = np.linalg.qr(X)[0]
    assert rejected(lambda a: a.astype(float) @ a.T, lambda a: a @ a.T, q) is None


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (lambda x: 2 * x, {"tolerance": 5}, "fills result with zeros"),
        (np.zeros_like, {}, "fills result with zeros"),
        (np.ones_like, {}, "right for other inputs.*constant=True"),
        (lambda x: x * np.nan, {}, "result is all NaN"),
        (lambda x: None, {}, "leaves its arguments unchanged"),
    ],
)
def test_a_check_that_cannot_fail_is_refused(function, options, reason):
    with pytest.raises(tuner.InputError, match=f"the check cannot fail: .*{reason}"):
        rejected(function, function, X, **options)
    assert rejected(function, function, X, constant=True, **options) is None


def test_special_values_of_the_first_call_do_not_let_a_wrong_variant_pass():
    def double_into(out, x):
        out[...] = 2 * x

    assert "on other inputs" in rejected(lambda x: 2 * x, np.zeros_like, 0 * X)
    assert "on other inputs" in rejected(double_into, lambda out, x: None, 2 * X, X)
    assert rejected(np.argmin, lambda x: x.argmin(), np.arange(5)) is None


def test_each_output_must_be_proven_but_a_part_may_be_constant():
    def both(x, w):
        return x + 1, x @ w, len(x), 0

    flaw = rejected(both, lambda x, w: (x + 1, 0 * x, 32, 0), X, 0 * X)
    assert flaw.startswith("on other inputs, 1024 of 1024 values of result[1]")
    assert rejected(both, both, X, 0 * X) is None


def relu_into(out, x):
    out[...] = np.maximum(x, 0)


@pytest.mark.parametrize(
    "relies_on_zeros",
    [
        lambda out, x: np.copyto(out, out + np.maximum(x, 0)),
        lambda out, x: np.copyto(out, x, where=x > 0),
        lambda out, x: np.copyto(out, np.fmax(out, np.maximum(x, 0))),
    ],
)
def test_an_array_that_the_reference_only_writes_is_poisoned(relies_on_zeros):
    flaw = rejected(relu_into, relies_on_zeros, np.zeros_like(X), X)
    assert flaw.startswith("with its output poisoned")
    assert "values of args[0] are wrong" in flaw


def test_an_array_that_the_reference_reads_or_writes_in_part_is_not_poisoned():
    def add(out, x):
        seen.append(np.abs(out).max())
        out += x

    def first_row(out, x):
        out[0] = x[0]

    def largest(out, x):
        np.fmax(out, x + 9, out=out)

    seen = []
    assert rejected(add, add, 0 * X, X) is None
    assert np.max(seen) < 10  # On a NaN, an iteration might never end.
    assert rejected(first_row, first_row, 0 * X, X) is None
    assert (
        rejected(largest, lambda out, x: np.copyto(out, np.maximum(out, x + 9)), 0 * X, X) is None
    )


class Node:
    def __init__(self, value):
        self.value, self.own = value, self


@pytest.mark.parametrize(
    ("right", "alike", "wrong", "flaw"),
    [
        (lambda x: {"y": 2 * x}, lambda x: {"y": x + x}, lambda x: {"y": x}, "of result['y'] are"),
        (lambda x: (x, 2 * x), lambda x: np.stack([x, x + x]), lambda x: [x], "1 items, not 2"),
        (lambda x: x[x > 0], lambda x: np.extract(x > 0, x), lambda x: x[x > 0.1], "the shape"),
        (lambda x: x > 0, lambda x: -x < 0, lambda x: np.uint8(x > 0), "the type uint8"),
        (lambda x: Node(2 * x), lambda x: Node(x + x), Node, "of result['value'] are"),
        (lambda x: x / 3 + 1e-9j, lambda x: x * (1 / 3 + 0j), lambda x: x / 3 + 1j, "are wrong"),
        (
            lambda x: (x, [2**63, -1]),
            lambda x: (x, (2**63, -1)),
            lambda x: (x, [2**63 + 1, -1]),
            "result[1] is",
        ),
    ],
)
def test_results_are_compared_part_by_part(right, alike, wrong, flaw):
    assert rejected(right, alike, X) is None
    assert flaw in rejected(right, wrong, X)


def test_a_choice_is_for_one_offset_between_arrays_even_inside_a_tuple():
    add, x = tuner.Variants("add", {"add": lambda pair: pair[0] + pair[1]}), np.arange(20.0)
    timed = [(add((x[:5], x[at : at + 5])), add.last.timed)[1] for at in (5, 0, 2, 2)]
    assert timed == [True, True, True, False]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_read_outside_an_array_is_named(fleet):
    done = fleet.finish(fleet.start("-c", OVER_READS, command=[sys.executable]))
    assert json.loads(done.stdout) == {
        "past": "it reaches past the end of argument 0",
        "before": "it reaches before the start of argument 0",
    }


@pytest.mark.parametrize("checks", [{}, {"checks": 1}])
def test_a_choice_of_an_older_check_is_checked_again_but_not_timed(tmp_path, checks):
    def choose():
        each = {"plain": lambda x: 2 * x, "sum": lambda x: x + x, "wrong": lambda x: x}
        (double := tuner.Variants("double", each))(X)
        return double.last

    choose()
    (file,) = Path(tmp_path, "home", "variants").glob("*/*.json")
    old = json.loads(file.read_text())
    del old["checks"]
    old["choice"] |= {"variant": "wrong", "times_ms": {"plain": 3, "sum": 2, "wrong": 1}}
    file.write_text(json.dumps(old | checks))
    again = choose()
    assert (again.variant, again.timed, again.times_ms) == ("sum", False, {"plain": 3, "sum": 2})
    assert json.loads(file.read_text())["choice"]["variant"] == "sum"
