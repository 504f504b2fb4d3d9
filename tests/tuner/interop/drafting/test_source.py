import codecs

import pytest

from tests.support import QUICK_FLAGS, ROOT, edit
from tuner.core.errors import InputError
from tuner.interop.drafting.c.reader import read_kernel
from tuner.interop.drafting.c.task import draft_of
from tuner.task.file import load_task

TRANSPOSE = """#include <math.h>
#include <stdint.h>
#ifndef UNROLL
#define UNROLL 4
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
typedef float real;
enum { FIRST };
/* NOT_A_KNOB */
static real same(real v) { return v * (M_PI > 3); }
void transpose(real *restrict out, const real *in, int rows, int64_t cols, float scale) {
    const char *note = "NOR_THIS";
    for (int t = FIRST; t < rows; t += TILE)
        for (int j = 0; j < cols; j++)
#pragma GCC unroll 2
            for (int i = t; i < rows && i < MIN(t + TILE * UNROLL, t + TILE); i++)
#if FUSED
                out[j * rows + i] = scale * in[i * cols + j];
#else
                out[j * rows + i] = same(in[i * cols + j]) * scale;
#endif
}
"""
SAXPY = {
    ".cu": 'extern "C" __global__ void __launch_bounds__(256) saxpy'
    "(float *y, const float *x, int n)"
    "{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] += 2 * x[i]; }",
    ".cl": "__kernel void saxpy(__global float *y, __global const float *x, const int n)"
    "{ int i = get_global_id(0); if (i < n) y[i] += 2 * x[i]; }",
}
SAXPY[".hip"] = "#include <hip/hip_runtime.h>\n" + SAXPY[".cu"]


def drafted(tmp_path, text, name="k.c", entry=None):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return draft_of(read_kernel(tmp_path / name, entry))


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
def test_the_signature_and_the_undefined_macros_become_args_and_knobs(tmp_path, start):
    keys = drafted(tmp_path, start + TRANSPOSE.replace("\n", "\r\n").encode()).keys
    assert keys["args"] == [
        {"name": "out", "role": "out", "type": "float32", "shape": ["COLS", "ROWS"]},
        {"name": "in_", "role": "in", "type": "float32", "shape": ["ROWS", "COLS"]},
        {"name": "rows", "type": "int32", "value": "ROWS"},
        {"name": "cols", "type": "int64", "value": "COLS"},
        {"name": "scale", "type": "float32", "value": 1.5},
    ]
    assert sorted(keys["knobs"]) == ["FUSED", "TILE", "UNROLL"]
    assert (keys["knobs"]["FUSED"], keys["baseline"]["UNROLL"]) == ([0, 1], 4)


@pytest.mark.parametrize(
    "file", ["gemm/gemm.cl", "gemm/gemm.cu", "matvec/matvec.c", "rms_norm/rms_norm.c"]
)
def test_in_a_real_kernel_it_finds_the_knobs_that_its_author_declared(file):
    path = ROOT / "tuner" / "task" / "families" / file
    task = load_task(path.parent)
    backend = {".c": "c", ".cl": "opencl", ".cu": "cuda"}[path.suffix]
    draft = draft_of(read_kernel(path, task.spec.kernel[backend].function))
    guessed = {"BLOCK", "BLOCK_X", "BLOCK_Y"}
    assert set(draft.keys["knobs"]) - guessed == set(task.knobs(backend)) - guessed
    assert [a["type"] for a in draft.keys["args"]] == [a.type for a in task.spec.args]


@pytest.mark.slow
def test_a_draft_says_what_is_left_and_passes_once_that_is_done(fleet, tmp_path):
    (folder := tmp_path / "mes noyaux é").mkdir()
    (folder / "transpose.c").write_text(TRANSPOSE)
    report = fleet.json("init", folder / "transpose.c")
    assert report["files"] == ["reference.py", "task.schema.json", "task.toml"]
    assert "reference.py" in report["left"][0]
    assert "yet to be written" in fleet("check", folder, *QUICK_FLAGS, status=2).stderr

    edit(folder / "reference.py", "raise", "return {'out': in_.T * scale}  #")
    assert [each["status"] for each in fleet.json("check", folder, *QUICK_FLAGS)] == ["ok"]
    before = (folder / "task.toml").read_bytes()
    assert "there already" in fleet("init", folder / "transpose.c", status=2).stderr
    assert (folder / "task.toml").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "backend"), [(".cu", "cuda"), (".hip", "hip"), (".cl", "opencl")]
)
def test_a_gpu_kernels_draft_runs_as_it_is(fleet, tmp_path, selector_for, suffix, backend):
    device, source = selector_for(backend), tmp_path / f"saxpy{suffix}"
    source.write_text(SAXPY[suffix])
    fleet("init", source, "--to", folder := tmp_path / "task")
    edit(folder / "reference.py", "raise", "return {'y': y + 2 * x}  #")
    (trial,) = fleet.json("check", folder, "--device", device, "--shape", "N=999", *QUICK_FLAGS)
    assert (trial["status"], trial["config"]) == ("ok", {"BLOCK": 256})


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("void a(float *y) {} void b(float *y) {}", "k.c", "several entry points: a, b"),
        ("static void a(float *y) {}", "k.c", "no function that is not static"),
        ("void a(float *y) {}", "k.cu", "no __global__"),
        ("template <int N> __global__ void a(float *y) {}", "k.cu", "is a template"),
        ("void a(float **y) {}", "k.c", "cannot be passed"),
        ("void a(struct p *y) {}", "k.c", "cannot be passed"),
        ("void a(float *y) {}".encode("utf-16"), "k.c", "UTF-16"),
        ("", "k.f90", "should end in"),
    ],
)
def test_what_cannot_be_drafted_is_explained(tmp_path, text, name, message):
    with pytest.raises(InputError, match=message):
        drafted(tmp_path, text, name)
