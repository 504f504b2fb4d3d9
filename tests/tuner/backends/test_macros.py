"""A kernel's `macros`, and Kernel Tuner's conventions in a task that comes from a T1 file."""

import pytest

from tests.fleet.cli.test_import import t1
from tests.recordings import write
from tests.support import QUICK_FLAGS, write_task
from tuner.core.errors import InputError
from tuner.task.file import load_task

CUDA = """
#ifndef kernel_tuner
#define STEP 1
#define loop_unroll_factor_i 1
#error "these defaults would hide the knobs"
#endif
#ifdef __CUDACC_RTC__
#include <stdio.h>
#endif
#if defined(loop_unroll_factor_i) && (defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__))
#error "an unroll factor is a constant"
#endif
__global__ void k(float *y, float *x, int n) {
    #pragma unroll loop_unroll_factor_i
    for (int i = blockIdx.x * STEP + threadIdx.x; i < n; i += 64) y[i] = 2 * x[i];
    if (grid_size_x * STEP != 64 || block_size_y * grid_size_z != 1) y[0] = STEP;
}
"""
OPENCL = CUDA.replace("__global__", "__kernel").replace("float *", "__global float *")
OPENCL = OPENCL.replace("blockIdx.x * STEP + threadIdx.x", "get_global_id(0)")


@pytest.mark.slow
@pytest.mark.parametrize("language", ["CUDA", "HIP", "OpenCL"])
def test_a_t1_kernel_gets_kernel_tuners_macros(fleet, tmp_path, selector_for, language):
    device = selector_for(language.lower())
    (tmp_path / "k.src").write_text(OPENCL if language == "OpenCL" else CUDA)
    document = t1(Language=language, KernelFile="k.src", LocalSize={"X": "STEP"})
    document["ConfigurationSpace"] = {
        "TuningParameters": [
            {"Name": "STEP", "Values": "[8, 32]"},
            {"Name": "loop_unroll_factor_i", "Values": "[0, 4]"},
        ]
    }
    fleet("import", write(tmp_path / "a.json", document), "--to", tmp_path / "k")
    done = fleet("tune", tmp_path / "k", "--device", device, *QUICK_FLAGS)
    assert [trial["status"] for trial in fleet.json("trials")] == ["ok"] * 4
    assert "never reaches" not in done.stderr


@pytest.mark.slow
def test_each_shape_is_built_with_its_own_macros(fleet, tmp_path):
    body = "for (int i = 0; i < LENGTH; i++) y[i] = TWO * x[i];"
    macros = 'macros = { LENGTH = "N / 1", TWO = "4 // MODE" }'
    shapes = "[{ N = 10 }, { N = 20 }]"
    task = write_task(tmp_path / "t", body, "MODE = [2, 1, 0]", kernel=macros, shapes=shapes)
    fleet("tune", task)
    assert {(t["shape"]["N"], t["config"]["MODE"]): t["status"] for t in fleet.json("trials")} == {
        (n, mode): status
        for n in (10, 20)
        for mode, status in enumerate(["static-reject", "wrong", "ok"])
    }


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ('A = "mode"', "macros.A: unknown name 'mode'. Did you mean 'MODE'"),
        ("MODE = 1", "macros.MODE: a knob has this name"),
        ('A = "N"', "macros.A: depends on the shape, but one binary serves the check shapes"),
    ],
)
def test_a_bad_macro_is_named(tmp_path, macros, message):
    top, kernel = "check_shapes = [{ N = 3 }]", f"macros = {{ {macros} }}"
    with pytest.raises(InputError, match=message):
        load_task(write_task(tmp_path, top=top, kernel=kernel))
