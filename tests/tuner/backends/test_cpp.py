"""C++ sources, template entries, globals and local memory."""

import shutil

import pytest

from tests.kernels import N, X, Y, array, scalar, write_kernel
from tuner.core.errors import InputError
from tuner.task.file import load_task

pytestmark = pytest.mark.slow
CPP = "cpp", "cuda", "hip"
TEMPLATE = """
namespace ops {
template <typename Real, int BLOCK>
KERNEL void axpy(Real *y, const Real *x, int n) {
    for (int i = 0; i < n; i += BLOCK)
        for (int j = i; j < i + BLOCK && j < n; j++) y[j] = (BLOCK == 3 ? 1 : FACTOR) * x[j];
}
}"""
FILTER = """
MEMORY float d_filter[8];
STATIC MEMORY int d_count;
KERNEL void k(float *y, const float *x, int n) {
    for (int i = 0; i < n; i++) y[i] = x[i] * d_filter[i % (d_count - MODE)];
}"""
FILTER_ARGS = (
    array("f", shape=5, more=', symbol = "d_filter"'),
    Y,
    X,
    scalar("count", 5, more=', symbol = "d_count"'),
    N,
)
FILTERED = "def ref(x, f, count): return {'y': x * np.resize(f[:count], len(x))}"


def spelt(source, language):
    on_gpu = language in ("cuda", "hip")
    source = source.replace("KERNEL", "__global__" if on_gpu else "")
    source = source.replace("STATIC", "" if language == "hip" else "static")
    return source.replace("MEMORY", "__constant__" if on_gpu else "")


@pytest.mark.parametrize("language", CPP)
def test_a_knob_is_a_template_argument_under_the_templates_own_name(try_kernel, language):
    knobs, entry = "BLOCK = [2, 3, 8]\nFACTOR = [2]", 'entry = "ops::axpy<float, BLOCK>"'
    first, wrong, last = try_kernel(language, spelt(TEMPLATE, language), knobs=knobs, kernel=entry)
    assert (first, last) == ("ok", "ok")
    assert "values of y are wrong" in wrong


@pytest.mark.parametrize("language", CPP)
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("ops::axpy<double, BLOCK>", "and ops::axpy<double, 2> takes a pointer to float64"),
        ("ops::axpi<float, BLOCK>", "axpi"),
    ],
)
def test_a_template_entry_that_does_not_fit_is_named(try_kernel, language, entry, message):
    source, knobs = spelt(TEMPLATE, language), "BLOCK = [2]\nFACTOR = [2]"
    (found,) = try_kernel(language, source, knobs=knobs, kernel=f'entry = "{entry}"')
    assert found.startswith("build-error")
    assert message in found


def test_cpp_has_its_library_references_and_statics_for_each_config(try_kernel):
    source = """#include <algorithm>
    #include <vector>
    inline int mode() { static std::vector<int> kept(1, MODE); return kept[0]; }
    static void k(float (&y)[100], const float *x, const int &n) noexcept {
        std::vector<float> own(x, x + n);
        std::transform(own.begin(), own.end(), y, [](float v) { return (2 + mode()) * v; });
    }"""
    flags = 'flags = ["-O2", "-std=c++17", "-Wall", "-Wextra", "-pedantic", "-Werror"]'
    right, wrong = try_kernel("cpp", source, kernel=flags)
    assert right == "ok"
    assert "values of y are wrong" in wrong


def test_a_missing_cpp_compiler_is_named(try_kernel, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match=r"C\+\+ compiler 'no-such-compiler' .* name it in CXX"):
        try_kernel("cpp", "")


@pytest.mark.parametrize("language", ["c", *CPP])
def test_an_argument_fills_a_global_and_is_not_passed(try_kernel, language):
    right, wrong = try_kernel(language, spelt(FILTER, language), FILTER_ARGS, FILTERED)
    assert right == "ok"
    assert "values of y are wrong" in wrong


@pytest.mark.parametrize("language", ["c", *CPP])
@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("float d_filter[4]", "'f' has 20 bytes, and d_filter only 16"),
        ("double d_filter[8]", "args[0]: 'f' is an array of float32, and d_filter holds float64"),
        ("const float d_filter[8] = {1}", "cannot fill d_filter, which is const or a pointer"),
        ("float *d_filter", "cannot fill d_filter, which is const or a pointer"),
        ("float other[8];\n#define OTHER", "d_filter"),
    ],
)
def test_a_global_that_cannot_take_its_argument_is_named(try_kernel, language, new, message):
    source = spelt(FILTER, language).replace("float d_filter[8]", new)
    source = source.replace("d_filter[i", "other[i") if "other" in new else source
    (found,) = try_kernel(language, source, FILTER_ARGS, FILTERED, "MODE = [0]")
    assert found.startswith("build-error")
    assert message in found


def test_hip_cannot_fill_a_static_global(try_kernel):
    (found,) = try_kernel("hip", spelt(FILTER, "cuda"), FILTER_ARGS, FILTERED, "MODE = [0]")
    assert "the task fills d_count, and HIP cannot reach a static global" in found


def test_a_write_to_a_global_input_is_caught(try_kernel):
    source = spelt(FILTER, "c").replace("- MODE)];", ")];\nd_filter[1] += MODE;")
    assert try_kernel("c", source, FILTER_ARGS, FILTERED) == [
        "ok",
        "wrong: damages an input: at N=100: f was changed",
    ]


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_the_sanitizer_fills_globals_and_finds_a_read_past_one(fleet, lacks, tmp_path, language):
    if not shutil.which("c++"):
        lacks("no C++ compiler")
    stray = "volatile float f = d_filter[d_count + 3 * MODE]; (void)f;\n    for ("
    source = spelt(FILTER, language).replace(" - MODE", "").replace("for (", stray)
    task = write_kernel(tmp_path / "t", language, source, FILTER_ARGS, FILTERED)
    fleet("check", task, "--config", "MODE=1")
    fleet("check", task, "--sanitize")
    done = fleet("check", task, "--sanitize", "--config", "MODE=1", status=1)
    assert "global-buffer-overflow" in done.stdout


LOCAL = """
kernel void k(global float *y, global const float *x, local float *tile, int n) {
    int own = get_local_id(0), i = get_global_id(0);
    tile[BLOCK - 1 - own] = i < n ? x[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n) y[i] = 2 * tile[BLOCK - 1 - own];
}"""
BLOCKS = 'grid = ["ceil(N / BLOCK)"]\nblock = ["BLOCK"]'


def test_local_memory_has_a_size_of_knobs_that_counts_against_the_limit(try_kernel):
    args = Y, X, array("tile", "local", shape='"BLOCK * ROWS"'), N
    knobs = "BLOCK = [8, 32]\nROWS = [1, 100000000]"
    found = try_kernel("opencl", LOCAL, args, knobs=knobs, launch=BLOCKS)
    assert found[::2] == ["ok", "ok"]
    assert "shared_bytes is 3200000000, over the device's limit" in found[1]


def test_local_memory_may_not_be_empty(try_kernel):
    args = Y, X, array("tile", "local", shape='"BLOCK - 8"'), N
    (found,) = try_kernel("opencl", LOCAL, args, knobs="BLOCK = [8]", launch=BLOCKS)
    assert "tile is empty" in found


def test_local_memory_given_as_an_array_is_named(try_kernel):
    args = Y, X, array("tile", "scratch"), N
    (found,) = try_kernel("opencl", LOCAL, args, knobs="BLOCK = [8]", launch=BLOCKS)
    assert "'tile' is an array of float32, and k takes a local pointer to float32" in found


@pytest.mark.parametrize(
    ("language", "args", "kernel", "message"),
    [
        ("c", [Y], 'entry = "ops::k"', r"'ops::k' is a name in C\+\+, and k.c is not"),
        ("cpp", [Y], 'entry = "k<1>; int x"', "entry: should be a name"),
        ("opencl", FILTER_ARGS, "", r"args\[0\].symbol: \[kernel.opencl\] has no globals"),
        ("cuda", [Y, array("t", "local")], "", "only .kernel.opencl. takes local memory"),
        ("c", [array("y", "out", more=', symbol = "y"')], "", "filled from an input"),
    ],
)
def test_what_a_backend_cannot_take_is_refused(tmp_path, language, args, kernel, message):
    with pytest.raises(InputError, match=message):
        load_task(write_kernel(tmp_path, language, "", args, kernel=kernel))


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_bfloat16_works_or_the_compiler_that_it_needs_is_named(try_kernel, language):
    source = "void k(T *y, T *x, int n) { while (n--) y[n] = x[n]; }"
    args, shapes = (array("y", "out", "T"), array("x", type="T"), N), '[{ N = 9, T = "bfloat16" }]'
    python = "def ref(x): return {'y': x}"
    (found,) = try_kernel(language, source, args, python, "MODE = [0]", shapes=shapes)
    assert found == "ok" or "has no __bf16, which bfloat16 needs. Name GCC 13" in found
