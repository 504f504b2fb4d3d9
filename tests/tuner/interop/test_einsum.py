import ctypes
import subprocess

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.properties import QUICK
from tests.support import QUICK_FLAGS, edit
from tuner.core.errors import InputError
from tuner.interop.drafting.draft import toml_of
from tuner.interop.einsum import contraction_of, files_for


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "axes", "source"),
    [
        ("bij,bjk->bik", ["b", "i", "k", "j"], "gemm.c"),
        ("bhqd, bhkd -> bhqk", ["bh", "q", "k", "d"], "gemm.c"),
        ("ji,kj->ki", ["", "k", "i", "j"], "gemm.c"),
        ("xyab,xyC->abC", ["", "ab", "C", "xy"], "gemm.c"),
        ("ij,j", ["", "i", "", "j"], "gemm.c"),
        ("bihd,bjhd->bhji", ["bh", "j", "i", "d"], "contract.c"),
        ("ii,ik", ["", "", "k", "i"], "contract.c"),
        (",i->i", ["", "", "i", ""], "contract.c"),
    ],
)
def test_an_einsum_becomes_a_task_that_agrees_with_numpy(fleet, tmp_path, formula, axes, source):
    made = fleet.json("init", "--einsum", formula, "--to", tmp_path / "e")
    assert list(map("".join, made["axes"].values())) == axes
    assert source in made["files"]
    assert fleet.json("check", tmp_path / "e", *QUICK_FLAGS)[0]["status"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "left", "right"),
    [("cuda", True, False), ("hip", True, True), ("opencl", False, True)],
)
def test_interleaved_axes_are_right_on_a_gpu(fleet, tmp_path, selector_for, backend, left, right):
    fleet("init", "--einsum", "bihxy,yjhbx->hibj", "--to", folder := tmp_path / "e")
    packing = f"PACK_LEFT = {toml_of(left)}, PACK_RIGHT = {toml_of(right)}"
    edit(folder / "task.toml", "BK = 8 }", f"BK = 8, {packing} }}")
    flags = "--device", selector_for(backend), "--shape", "n_b=2,n_h=2,n_i=9,n_j=70,n_x=3,n_y=4"
    (trial,) = fleet.json("check", folder, *flags, *QUICK_FLAGS)
    config = trial["config"]
    assert (trial["status"], config["PACK_LEFT"], config["PACK_RIGHT"]) == ("ok", left, right)


@st.composite
def formulas(draw):
    a, b = (draw(st.text("ijklm", min_size=2, max_size=4)) for _ in range(2))
    axes = draw(st.permutations(sorted(set(a + b))))
    return f"{a},{b}->{''.join(axes[draw(st.integers(0, 2)) :])}"


@pytest.mark.slow
@settings(QUICK, max_examples=10)
@given(formulas().filter(lambda f: not contraction_of(f).is_gemm), st.integers(0, 3))
@example("kilm,mjk->lji", 0)
@example("ikl,kj->ilj", 1)
@example("ij,kl->ikjl", 2)
@example("ijk,kji->", 3)
def test_any_contraction_is_right_packed_or_not(tmp_path_factory, formula, packing):
    found, folder = contraction_of(formula), tmp_path_factory.mktemp("einsum")
    for name, text in files_for(found).items():
        (folder / name).write_text(text)
    knobs = {"PACK_LEFT": packing % 2, "PACK_RIGHT": packing // 2, "MR": 2, "NV": 1}
    knobs |= {"MC": 4, "NC": 8, "KC": 3}
    build = ["cc", "-shared", "-fPIC", "contract.c", "-o", "k.so"]
    subprocess.run([*build, *(f"-D{k}={v}" for k, v in knobs.items())], cwd=folder, check=True)

    sizes, rng = dict(zip("ijklm", (7, 11, 5, 3, 2), strict=True)), np.random.default_rng(0)
    a, b = (
        rng.integers(-9, 9, [sizes[axis] for axis in axes]).astype("float32")
        for axes in formula.split("->")[0].split(",")
    )
    expected = np.einsum(formula, a, b)
    c = np.full(expected.shape, np.nan, "float32")
    order = [sizes[axis] for axis in "".join(found.runs.values())]
    ctypes.CDLL(str(folder / "k.so")).contract(c.ctypes, a.ctypes, b.ctypes, *order)
    assert np.array_equal(c, expected)


@pytest.mark.parametrize(
    ("formula", "why"),
    [
        ("ij,jk,kl->il", "this has 3"),
        ("ij->i", "--family reduce"),
        ("ij,jk->iz", "z is in neither"),
        ("ij,jk->ii", "twice in the result"),
        (",->", "no axis"),
        ("...j,jk", "ellipsis"),
        ("i j; k", "should be letters"),
    ],
)
def test_what_is_no_contraction_of_two_arrays_is_told_why(formula, why):
    with pytest.raises(InputError, match=why):
        contraction_of(formula)
