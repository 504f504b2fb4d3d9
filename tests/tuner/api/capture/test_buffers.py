"""A call's arrays are described so that views of new buffers are laid out alike."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK
from tuner.api.capture import buffers
from tuner.api.capture.buffers import InputPolicy, describe
from tuner.api.capture.keys import Key
from tuner.backends.python.arrays import view_of
from tuner.core.errors import InputError
from tuner.measure.reference import draw
from tuner.task.captured import CapturedCall

SLICES = st.builds(slice, st.none() | st.integers(0, 5), st.none(), st.sampled_from([1, 2, -1, -3]))
VIEWS = st.tuples(SLICES, SLICES, st.booleans())


def described(arrays, **policy):
    saved = []
    found, views = describe(
        arrays, InputPolicy(**policy), lambda a: str(saved.append(a) or len(saved))
    )
    return {each.name: each for each in found}, views, saved


@QUICK
@given(st.lists(VIEWS, min_size=1, max_size=3))
def test_values_strides_alignment_and_overlaps_survive(picks):
    whole = np.arange(60, dtype=np.float32).reshape(6, 10)
    arrays = {f"a{at}": whole[r, c].T if t else whole[r, c] for at, (r, c, t) in enumerate(picks)}
    found, views, saved = described(arrays, exact=True)
    memory = {name: saved[int(b.data) - 1].reshape(-1).view(np.uint8) for name, b in found.items()}
    made = {
        k: view_of(memory[v.buffer], v.dtype, v.shape, v.strides, v.offset)
        for k, v in views.items()
    }
    for name, array in arrays.items():
        assert (made[name].tolist(), made[name].strides) == (array.tolist(), array.strides)
        assert views[name].offset % 16 == array.ctypes.data % 16
        for other in arrays:
            assert np.shares_memory(made[name], made[other]) == np.shares_memory(
                array, arrays[other]
            )


def test_only_what_cannot_be_random_is_saved():
    rng = np.random.default_rng(0)
    arrays = {
        "x": rng.normal(size=99),
        "rstd": rng.uniform(0.5, 2, 99),
        "index": rng.permutation(99),
        "keep": rng.random(99) > 0.5,
        "bias": np.where(rng.random(99) > 0.5, 0, -np.inf),
        "sorted": np.sort(rng.random(99)),
        "sums": rng.normal(size=99),
    }
    found, _, _ = described(arrays, saved=["sorted"], zeroed=["sums"])
    assert {name for name in found if found[name].data} == {"index", "keep", "bias", "sorted"}
    assert found["sums"].range == [0, 0]


def drawn_like(array):
    buffer = described({"x": array})[0]["x"]
    call = CapturedCall(shape={}, buffers=[buffer], arrays={})
    (argument,) = CapturedCall.parse(call.model_dump_json().encode(), "x").arguments(None, None)
    return draw(argument, np.random.default_rng(1))


@pytest.mark.parametrize("scale", [1e-6, 1, 150, 1e7])
@pytest.mark.parametrize("kind", ["normal", "negative", "outliers"])
def test_a_trials_floats_have_the_calls_distribution(kind, scale):
    values = scale * np.random.default_rng(0).normal(size=60_000)
    values = -abs(values) if kind == "negative" else values
    values[::1000] *= 300 if kind == "outliers" else 1
    drawn = drawn_like(values)
    assert values.min() <= drawn.min() < drawn.max() <= values.max()
    assert abs(drawn).max() / abs(values).max() > 0.4
    assert 0.5 < drawn.std() / values.std() < 2
    assert np.median(abs(drawn)) == pytest.approx(np.median(abs(values)), rel=0.1)


@pytest.mark.parametrize("masked", [-np.inf, np.finfo("f").min])
def test_a_mask_that_is_too_large_to_save_keeps_its_values_and_warns(masked, caplog):
    assert set(drawn_like(np.triu(np.full((600, 600), masked, "f"), 1)).flat) == {0, masked}
    assert "x is over 1 MiB" in caplog.text


def test_past_the_limit_indices_stay_in_range_and_a_named_array_is_refused(monkeypatch, caplog):
    monkeypatch.setattr(buffers, "MAX_NAMED_BYTES", buffers.MAX_SAVED_BYTES)
    arrays = {"index": np.arange(buffers.MAX_SAVED_BYTES) % 51 + 7}
    found = described(arrays)[0]["index"]
    assert (found.data, found.range) == (None, [7, 57])
    assert "index is over 1 MiB" in caplog.text
    with pytest.raises(InputError, match="save: index is over 1 MiB"):
        described(arrays, saved=["index"])


@pytest.mark.parametrize(
    ("buckets", "sizes"),
    [
        ("pow2", [0, 1, 16, 32, 128]),
        ([64, 16], [16, 16, 16, 64, 128]),
        (lambda n: n % 2, [0, 1, 0, 1, 1]),
    ],
)
def test_a_size_is_rounded_up_to_its_bucket(buckets, sizes):
    key = Key(["n"], {"n": buckets}, "f")
    assert [key.split({"n": n})[0]["n"] for n in (0, 1, 16, 17, 65)] == sizes


def test_whole_numbers_and_array_sizes_are_the_shape_and_the_rest_picks_the_task():
    key, x = Key(["x", "n", "mode"], None, "f"), np.ones((2, 3))
    shape, dtypes, first = key.split({"x": x, "n": np.int64(4), "mode": "relu"})
    assert (shape, dtypes) == ({"x_0": 2, "x_1": 3, "n": 4}, ["float64"])
    assert key.split({"x": x.T, "n": 5, "mode": "relu"})[2] == first
    assert key.split({"x": x, "n": 4, "mode": "gelu"})[2] != first
    assert key.split({"x": x.astype("f4"), "n": 4, "mode": "relu"})[2] != first


def test_the_dtypes_inside_lists_and_descriptors_pick_the_task():
    arguments = {
        "a": SimpleNamespace(base=np.ones(1, "f2")),
        "b": [np.ones(1, "i1")],
        "c": {"k": 1},
    }
    assert Key(["c"], None, "f").split(arguments)[1] == ["float16", "int8"]
