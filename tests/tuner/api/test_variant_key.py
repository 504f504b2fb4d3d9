import json
import sys

import numpy as np
import pytest

import tuner

X = np.arange(1.0, 41.0)
PROGRAM = """
import json, sys, numpy as np, tuner
timed = []
for key in ["mode"], lambda x, mode: (len(x).bit_length(), mode):
    double = tuner.Variants("double", {"plain": lambda x, mode: 2 * x}, key=key)
    double(np.ones(int(sys.argv[1])), "rows")
    timed.append(double.last.timed)
print(json.dumps(timed))
"""


def add(x, y, times=1, mode="plain"):
    return x + times * y[:1]


def timer(key):
    variants = tuner.Variants("add", {"add": add}, key=key)

    def timed(*args, **keywords):
        assert np.array_equal(variants(*args, **keywords), add(*args, **keywords))
        return variants.last.timed

    return timed


def test_only_the_named_arguments_call_for_a_new_choice():
    timed, y = timer(["x", "times"]), X.copy()
    assert timed(X[:8], y)
    assert not any([timed(X[:8], y[:3]), timed(X[:16:2], y), timed(X[:8], y, mode="other")])
    assert not any([timed(X[:8], y, 1), timed(times=np.int32(1), y=y, x=X[:8])])
    assert all([timed(X[:9], y), timed(X[:8], y, 2)])


def test_a_string_counts_by_its_value_however_long():
    timed = timer(["mode"])
    assert [timed(X, X, mode=99 * each) for each in "aba"] == [True, True, False]


@pytest.mark.parametrize("key", [[], lambda x, y: None])
def test_types_and_overlaps_count_whatever_the_key(key):
    timed = timer(key)
    assert [timed(X[:8], X[8:]), timed(X[:5], X[20:])] == [True, False]
    assert all([timed(X[:8], X.astype("f")), timed(X[:8], X[:8]), timed(X[:8], X[2:])])


def test_the_type_of_a_long_list_of_arrays_counts():
    total = tuner.Variants("total", {"sum": lambda rows: sum(rows)}, key=[])
    lists = (
        [X.astype(kind) for _ in range(count)] for kind, count in [("d", 20), ("d", 30), ("f", 20)]
    )
    assert [(total(rows), total.last.timed)[1] for rows in lists] == [True, False, True]


def test_a_function_puts_sizes_in_buckets():
    timed = timer(lambda x, y: np.ceil(np.log2(len(x))))
    assert [timed(X[:n], X.copy()) for n in (5, 8, 9, 16, 7)] == [True, False, True, False, False]


def test_names_may_come_from_any_variant_or_the_reference():
    total = tuner.Variants("total", {"max": max}, reference=lambda row: row.max(), key=["row"])
    assert [(total(X[:n]), total.last.timed)[1] for n in (4, 4, 5)] == [True, False, True]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (["x", "time"], "add: key: the variants have no argument 'time'. Did you mean 'times'"),
        (["n"], "no argument 'n'. Choose from: x, y, times, mode"),
        ("x", "key should be a list of argument names"),
        ([0], "key should be a list of argument names"),
    ],
)
def test_a_bad_key_is_refused_at_once(key, message):
    with pytest.raises(tuner.InputError, match=message):
        timer(key)


@pytest.mark.parametrize("value", [X, (1, object()), {1}, float("nan")])
def test_a_key_that_another_process_would_not_find_is_refused(value):
    with pytest.raises(tuner.InputError, match="add: the key function returned"):
        timer(lambda x, y: value)(X, X)


@pytest.mark.slow
def test_another_process_finds_the_choice_for_a_key(fleet):
    def run(size):
        started = fleet.start("-c", PROGRAM, size, command=[sys.executable])
        return json.loads(fleet.finish(started).stdout)

    assert [run(4), run(7), run(8)] == [[True, True], [False, False], [False, True]]
