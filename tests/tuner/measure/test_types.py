"""Structs, element types as shape variables, the rarer types, and strides."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.kernels import N, X, Y, array, scalar, write_kernel
from tuner.core.errors import InputError
from tuner.core.problem import Argument
from tuner.core.types import FLOAT8, TYPE_BYTES
from tuner.measure.outputs import mismatch_of
from tuner.measure.poison import poison
from tuner.measure.reference import draw
from tuner.measure.tolerance import bounds_of, mismatches
from tuner.measure.values import as_bytes, elements, laid_out, numeric, stored
from tuner.task.file import load_task

COMPILED = "c", "cpp", "cuda", "hip", "opencl"
slow = pytest.mark.slow


def spelt(source, language):
    kernel = {"cuda": "__global__", "hip": "__global__", "opencl": "kernel"}.get(language, "")
    return source.replace("KERNEL", kernel).replace("GLOBAL", "global" * (language == "opencl"))


def right_then_wrong(found, detail):
    assert found[0] == "ok"
    assert found[1].startswith("wrong")
    assert detail in found[1]


STRUCTS = """
typedef struct PACKING { unsigned char qs[3]; float d; } block;
typedef struct { int n; short signs[2]; double alpha; } options;
typedef struct { float sum; short first; } result;
KERNEL void k(GLOBAL result *y, GLOBAL const block *x, options o) {
    for (int i = 0; i < o.n; i++) {
        result r = {(float)o.alpha * x[i].d * (x[i].qs[1] + x[i].qs[2]), 0};
        r.first = o.signs[1 - MODE] * x[i].qs[0];
        y[i] = r;
    }
}"""
STRUCT_TYPES = """[types]
result = [{ name = "sum", type = "float32" }, { name = "first", type = "int16" }]
options = [
  { name = "n", type = "int32" }, { name = "signs", type = "int16", shape = [2] },
  { name = "alpha", type = "float64" },
]
[types.block]
packed = true
members = [
  { name = "qs", type = "uint8", shape = [3], range = [0, 15] }, { name = "d", type = "float32" },
]"""
STRUCT_ARGS = (
    array("y", "out", "result"),
    array("x", type="block"),
    scalar("o", '{ n = "N", signs = [1, -1], alpha = 2.5 }', "options"),
)
STRUCT_REFERENCE = """def ref(x, o):
    assert x.itemsize == 7 and x["qs"].max() == 15
    y = np.zeros(o["n"], [("first", int), ("sum", float)])
    y["sum"], y["first"] = o["alpha"] * x["d"] * x["qs"][:, 1:].sum(1), -x["qs"][:, 0].astype(int)
    return {"y": y}"""


@slow
@pytest.mark.parametrize("language", [*COMPILED, "python"])
def test_structs_go_in_and_out_and_by_value(try_kernel, language):
    source = spelt(STRUCTS, language).replace("PACKING", "__attribute__((packed))")
    if language == "python":
        source = """def k(y, x, o, MODE):
            y["sum"] = o["alpha"] * x["d"] * x["qs"][:, 1:].sum(1)
            y["first"] = o["signs"][1 - MODE] * x["qs"][:, 0]"""
    found = try_kernel(language, source, STRUCT_ARGS, STRUCT_REFERENCE, top=STRUCT_TYPES)
    right_then_wrong(found, "values of y.first are wrong")


@slow
@pytest.mark.parametrize("language", COMPILED)
def test_a_struct_of_another_size_is_named(try_kernel, language):
    source = spelt(STRUCTS, language).replace("PACKING", "")
    (found,) = try_kernel(
        language, source, STRUCT_ARGS, STRUCT_REFERENCE, "MODE = [0]", STRUCT_TYPES
    )
    assert "'x' is an array of block (7 bytes), and k takes a pointer to 8 bytes each" in found
    assert "Give types.block the source's members" in found


@slow
@pytest.mark.parametrize("language", ["c", "cpp", "cuda", "hip"])
@pytest.mark.parametrize(
    ("member", "outcome"),
    [
        ('"v", type = "float32", align = 8', "ok"),
        ('"default", type = "float32", align = 8', "ok"),
        ('"v", type = "float32"', "x.all.v is 4 bytes of float32 at offset 4, and in the source 4"),
        ('"v", type = "int32", align = 8', "in the source 4 bytes of float32 at offset 8"),
    ],
)
def test_a_member_is_compared_where_the_source_has_its_name(try_kernel, language, member, outcome):
    source = """typedef struct { float m; float v __attribute__((aligned(8))); } pair;
    typedef struct { pair all[2]; } pairs;
    KERNEL void k(float *y, const pairs *x, int n) { while (n--) y[n] = x[n].all[1].v; }"""
    types = f"""[types]
    pair = {{ align = 16, members = [{{ name = "a", type = "float32" }}, {{ name = {member} }}] }}
    pairs = [{{ name = "all", type = "pair", shape = [2] }}]"""
    python = "def ref(x):\n    return {'y': x['all'][x['all'].dtype.names[1]][:, 1]}"
    args = Y, array("x", type="pairs"), N
    (found,) = try_kernel(language, spelt(source, language), args, python, "MODE = [0]", types)
    assert found == "ok" if outcome == "ok" else outcome in found


@slow
def test_a_shader_takes_a_struct_as_a_uniform(try_kernel):
    source = """struct Sizes { a: u32, b: u32, c: u32, d: u32, n: u32 }
    override MODE: u32;
    @group(0) @binding(0) var<storage, read_write> y: array<f32>;
    @group(0) @binding(1) var<storage> x: array<f32>;
    @group(0) @binding(2) var<uniform> sizes: Sizes;
    @compute @workgroup_size(1) fn k() {
        for (var i = MODE; i < sizes.n; i++) { y[i] = f32(sizes.a) * x[i]; }
    }"""
    members = ", ".join(f'{{ name = "{name}", type = "uint32" }}' for name in "abcdn")
    args = Y, X, scalar("sizes", '{ a = 2, b = 0, c = 0, d = 0, n = "N" }', "sizes")
    found = try_kernel("wgpu", source, args, top=f"[types]\nsizes = [{members}]")
    right_then_wrong(found, "were not written")


@slow
def test_a_member_that_passes_through_unchanged_is_no_gap(try_kernel):
    source = """struct body { float x, mass; };
    void k(struct body *y, int n) { while (n--) y[n].x += 1, y[n].mass += MODE; }"""
    types = (
        '[types]\nbody = [{ name = "x", type = "float32" }, { name = "mass", type = "float32" }]'
    )
    python = "def ref(y):\n    y['x'] += 1\n    return {'y': y}"
    found = try_kernel("c", source, [array("y", "inout", "body"), N], python, top=types)
    right_then_wrong(found, "y.mass")


SCALE = """KERNEL void k(GLOBAL T *y, GLOBAL const T *x, T gain, int n) {
    while (n--) y[n] = (T)((float)x[n] * ((float)gain + MODE));
}"""
TYPED = array("y", "out", "T"), array("x", type="T"), scalar("gain", 2, "T"), N
TWO_TYPES = '[{ N = 100, T = "float32" }, { N = 100, T = "float16" }]'


@slow
@pytest.mark.parametrize(
    ("language", "name"),
    [
        *((language, "float16") for language in ("c", "cpp", "cuda", "hip")),
        ("cuda", "bfloat16"),
        ("opencl", "float32"),
        ("opencl", "int16"),
    ],
)
def test_a_shape_variable_is_the_element_type(try_kernel, language, name):
    keys = {"shapes": TWO_TYPES, "shape": {"N": 50, "T": name}, "top": "check_shapes = [{ N = 7 }]"}
    right_then_wrong(try_kernel(language, spelt(SCALE, language), TYPED, **keys), f"T={name}")


@slow
@pytest.mark.parametrize("language", ["cpp", "cuda", "hip"])
def test_the_element_type_is_a_template_argument(try_kernel, language):
    source = "template <class T, int MODE>\n" + spelt(SCALE, language)
    source += "\n#ifndef T_float16\n#error\n#endif"
    keys = {"shapes": '[{ N = 50, T = "float16" }]', "kernel": 'entry = "k<T, MODE>"'}
    right_then_wrong(try_kernel(language, source, TYPED, **keys), "values of y are wrong")


@slow
@pytest.mark.parametrize("name", ["bfloat16", *FLOAT8, "complex64", "complex128"])
@pytest.mark.parametrize("arrays", ["numpy", pytest.param("torch", marks=pytest.mark.torch)])
def test_a_python_kernel_gets_the_rarer_types(try_kernel, name, arrays):
    if arrays == "torch":
        pytest.importorskip("torch")
    wide = "x" if "complex" in name else "x.float()" if arrays == "torch" else "x.astype(float)"
    source = f"def k(y, x, gain, n, MODE):\n    assert '{name}' in str(x.dtype)\n"
    source += f"    y[:] = (gain + MODE) * {wide}"
    keys = {"shapes": f'[{{ N = 50, T = "{name}" }}]', "kernel": f'arrays = "{arrays}"'}
    right_then_wrong(try_kernel("python", source, TYPED, **keys), "values of y are wrong")


@slow
@pytest.mark.parametrize("language", ["c", "cpp"])
def test_complex_and_bool_are_arrays_and_scalars(try_kernel, language):
    source = """#include <stdbool.h>
    void k(T *y, bool *kept, const T *x, const bool *mask, T gain, bool flip, int n) {
        while (n--) { y[n] = gain * x[n]; if (!MODE || mask[n] != flip) kept[n] = mask[n] != flip; }
    }"""
    args = [array("y", "out", "T"), array("kept", "out", "bool"), array("x", type="T")]
    args += [array("mask", type="bool"), scalar("gain", "[1, -2]", "T")]
    args += [scalar("flip", "true", "bool"), N]
    python = "def ref(x, mask, gain, flip): return {'y': gain * x, 'kept': mask != flip}"
    found = try_kernel(language, source, args, python, shapes='[{ N = 50, T = "complex64" }]')
    right_then_wrong(found, "values of kept were not written")


@slow
def test_one_task_is_tuned_and_exported_for_two_types(fleet, tmp_path):
    source = spelt(SCALE, "c").replace("+ MODE", "+ (MODE != WANTED)")
    source = f"#ifdef T_float16\n#define WANTED 1\n#else\n#define WANTED 0\n#endif\n{source}"
    top = 'check_shapes = [{ N = 7 }, { N = 9, T = "float16" }]'
    task = write_kernel(tmp_path / "t", "c", source, TYPED, top=top, shapes=TWO_TYPES)
    (workload := tmp_path / "calls.csv").write_text("t;N\ntorch.float16;64\nFloat32;64\n")
    winners = fleet.json("tune", task, "--workload", workload, "--total", 4)["winners"]
    assert {w["shape"]["T"]: w["config"]["MODE"] for w in winners} == {"float16": 1, "float32": 0}
    assert fleet.json("tune", task, "--shape", "N=64,T=float16")["new_trials"] == 0
    assert "Did you mean 'float16'" in fleet("tune", task, "--shape", "N=1,T=half", status=2).stderr
    assert "N should be a whole" in fleet("tune", task, "--shape", "N=a,T=int8", status=2).stderr
    for file in "w.json", "w.h":
        fleet("export", "--to", tmp_path / file)
    near = tuner.look_up(tmp_path / "w.json", "t", "cpu", {"N": 9, "T": "float16"}, nearest=True)
    assert near.config == {"MODE": 1}
    (main := tmp_path / "main.c").write_text("""#include "w.h"
    int main(void) {
        const fleet_t_winner *single = fleet_t(FLEET_DEVICE_NAME, 64, "float32");
        return MODE != 1 || single->knob_MODE != 0 || fleet_t(FLEET_DEVICE_NAME, 64, "float");
    }""")
    device = re.search(r"-DFLEET_DEVICE_\w+", (tmp_path / "w.h").read_text())[0]
    flags = ["-DFLEET_TASK_T", device, "-DFLEET_N=64", "-DFLEET_T_float16"]
    subprocess.run(["cc", *flags, main, "-o", tmp_path / "main"], check=True)
    subprocess.run([tmp_path / "main"], check=True)


@slow
def test_a_dispatch_obeys_rules_and_bans_on_the_type(fleet, tmp_path):
    shapes = ", ".join(f'{{ N = {n}, T = "{t}" }}' for n in (40, 90) for t in ("int32", "float32"))
    source = "template <class T, int MODE>\n" + spelt(SCALE, "cpp").replace(" + MODE", "")
    keys = {"knobs": "MODE = [0, 1, 2]", "shapes": f"[{shapes}]", "kernel": 'entry = "k<T, MODE>"'}
    rules = """rules = ["(MODE == 0) == (T == 'int32')"]"""
    fleet("tune", write_kernel(tmp_path / "t", "cpp", source, TYPED, top=rules, **keys))
    fleet("bans", "add", "MODE == 1", "--task", "t", "--shape", "T=float32", "--reason", "why")
    fleet("dispatch", "t", "--to", file := tmp_path / "d.json")
    for name, wanted in ("int32", {"MODE": 0}), ("float32", {"MODE": 2}), ("int8", None):
        found = tuner.look_up(file, "t", "cpu", {"N": 77, "T": name})
        assert (found and found.config) == wanted
    assert (
        "element type varies" in fleet("dispatch", "t", "--to", tmp_path / "d.c", status=2).stderr
    )


ROWS = """KERNEL void k(GLOBAL float *y, GLOBAL const float *x, int m, int n, int ld) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n + (MODE == 1); j++)
            y[i * ld + j] = x[j % n * (m + 3) + i] + (MODE == 2 ? 0 * x[m] : 0);
}"""
ROW_ARGS = (
    array("y", "out", shape='"M", "N"', more=', strides = ["N + PAD", 1]'),
    array("x", shape='"M", "N"', more=', strides = [1, "M + 3"]'),
    scalar("m", '"M"'),
    N,
    scalar("ld", '"N + PAD"'),
)
COPY = {"python": "def ref(x): return {'y': x}", "shapes": "[{ M = 5, N = 9 }]"}


@slow
@pytest.mark.parametrize("language", ["c", "cuda", "opencl"])
def test_padding_may_be_neither_written_nor_used(try_kernel, language):
    knobs = "PAD = [1, 7]\nMODE = [0, 1, 2]"
    found = try_kernel(language, spelt(ROWS, language), ROW_ARGS, knobs=knobs, **COPY)
    assert found[::3] == ["ok", "ok"]
    assert "wrote to the padding of y, first at offset 9 (its strides are [16, 1])" in found[4]
    assert "is nan" in found[5]


@slow
def test_a_python_kernel_gets_strided_views(try_kernel):
    source = """def k(y, x, m, n, ld, PAD):
        assert (y.strides, x.strides) == ((4 * ld, 4), (4, 32))
        y[:] = x"""
    assert try_kernel("python", source, ROW_ARGS, knobs="PAD = [0, 1, 2]", **COPY) == ["ok"] * 3


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), min_size=1, max_size=3), st.data())
def test_elements_lie_where_their_strides_say(axes, data):
    extents, strides, step = [size for size, _ in axes], [0] * len(axes), 1
    for axis in data.draw(st.permutations(range(len(axes)))):
        strides[axis] = step + axes[axis][1]
        step = strides[axis] * max(1, extents[axis])
    argument = Argument("x", "int16", "in", extents, strides=strides)
    values = np.arange(1, 1 + np.prod(extents), dtype=np.int16).reshape(extents)
    memory = laid_out(values, argument)
    assert np.count_nonzero(memory.view(np.int16)) == values.size
    for index in np.ndindex(*extents):
        assert memory.view(np.int16)[np.dot(index, strides)] == values[index]
    assert elements(memory, argument).tolist() == values.ravel().tolist()


@pytest.mark.parametrize("name", TYPE_BYTES)
def test_every_poison_of_every_type_fails_the_comparison(name):
    argument = Argument("y", name, "out", [64])
    right = draw(argument, np.random.default_rng(0)).reshape(-1)
    (bound,) = bounds_of([right], argument)
    assert as_bytes(right).size == argument.size_bytes
    assert mismatch_of(argument, right.copy(), right, bound) is None
    for turn in range(3):
        assert (
            mismatch_of(argument, poison(right, argument, turn), right, bound).positions.size == 64
        )


@pytest.mark.parametrize("name", FLOAT8)
def test_an_8_bit_float_may_be_one_step_off_and_no_more(name):
    right = stored(np.array([1, 0.25, 0.0625]), name)
    (bound,) = bounds_of([right], Argument("y", name, "out", [3]))
    for steps, wrong in (1, False), (2, True):
        moved = (right.view(np.uint8) + steps).view(right.dtype)
        assert mismatches(moved, right, name, bound).tolist() == [wrong] * 3


def test_bfloat16_rounds_to_the_nearest_even():
    values = stored(np.array([1 + 2**-8, 1 + 3 * 2**-8, -np.inf, np.nan]), "bfloat16")
    assert values.view(np.uint16).tolist() == [0x3F80, 0x3F82, 0xFF80, 0x7FC0]
    assert numeric(values, "bfloat16").dtype == np.float32


PAIR = '[types]\npair = [{ name = "a", type = "int8" }, { name = "b", type = "%s" }]'


@pytest.mark.parametrize(
    ("argument", "keys", "message"),
    [
        (array("x", type="flaot32"), {}, r"args\[1\].type: unknown type 'flaot32'.*'float32'"),
        (array("x", type="pair"), {"top": PAIR % "pair"}, "pair contains itself"),
        (X, {"top": PAIR % "flaot32"}, r"types.pair\[1\].type: unknown type 'flaot32'"),
        (scalar("p", "{ a = 1 }", "pair"), {"top": PAIR % "int8"}, r"\{ a = ..., b = ... \}"),
        (scalar("p", "{ a = 1, b = 300 }", "pair"), {"top": PAIR % "int8"}, r"\.b: 300 .* fit"),
        (scalar("p", "[1, 2]"), {}, "for int32, it should be a number"),
        (array("x", shape="2, 4", more=", strides = [3, 1]"), {}, "overlap"),
        (array("x", more=", strides = [3, 1]"), {}, "one stride for each"),
        (X, {"shapes": '[{ N = 1, T = "half" }]'}, r"shapes\[0\]: T: unknown type 'half'"),
        (X, {"shapes": '[{ N = 1 }, { N = "int8" }]'}, "N should be a whole number, not 'int8'"),
    ],
)
def test_a_fault_in_the_types_is_named(tmp_path, argument, keys, message):
    with pytest.raises(InputError, match=message):
        load_task(write_kernel(tmp_path, "c", "", [Y, argument], **keys))
