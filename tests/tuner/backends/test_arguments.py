"""`args` against the kernel's real signature."""

import shutil
from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest

import tuner
from tests.support import CONTRACT, QUICK, ROOT, edit, write_task
from tuner.backends.arguments import ParameterType, check_arguments
from tuner.backends.base import Source
from tuner.backends.c.compiler import CCompiler
from tuner.backends.wgpu.wgsl import read_wgsl
from tuner.core.backends import gpu_backends
from tuner.core.errors import InputError
from tuner.core.trial import Refused
from tuner.isolate.child import never
from tuner.measure.inspection import inspect_task
from tuner.task.keys import TypeName

CASE = ROOT / "tests" / "tasks" / "cases" / "arg-types-unchecked"
HEAD = """
typedef unsigned short half; typedef struct { float re, im; } pair; struct hidden; enum side { L };
typedef float four __attribute__((vector_size(16)));
#if WIDE
typedef double base;
#else
typedef float base;
#endif
typedef base real;
"""
CLANG = next(filter(shutil.which, ["clang", *(f"clang-{n}" for n in range(14, 24))]), None)


def arg(text):
    """`float32[]` is an array."""
    about = {"is_array": text.endswith("[]"), "is_scratch": False, "is_null": text == "null"}
    return {"name": "a", "type": "uint64" if text == "null" else text.strip("[]")} | about


@pytest.fixture(params=["cc", "clang"])
def compiler_of(request, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc" if request.param == "cc" else CLANG or pytest.skip("no clang"))

    def make(parameters, types):
        (tmp_path / "k.c").write_text(f"{HEAD}\nvoid k({parameters})\n{{}}\n")
        table = {"source": "k.c", "entry": None, "flags": ["-O2", "-Werror"], "openmp": False}
        args = list(map(arg, types.split()))
        return CCompiler(Source(str(tmp_path), table, ["k.c"], [], [], {}, args=args))

    return make


def test_honest_differences_are_allowed(compiler_of):
    pairs = {
        "void *a": "float32[]",
        "const char *b": "float64[]",
        "four *restrict c": "float32[]",
        "pair *d": "float32[]",
        "struct hidden *e": "int32[]",
        "const half *f": "float16[]",
        "const unsigned *packed": "uint8[]",
        "unsigned long n": "int64",
        "const real m[][n]": "float32[]",
        "enum side s": "int32",
        "__attribute__((unused)) float *optional": "null",
    }
    assert compiler_of(", ".join(pairs), " ".join(pairs.values())).identify({"WIDE": 0})


@pytest.mark.parametrize(
    ("parameters", "types", "message"),
    [
        ("float g", "int32", r"'a' is a scalar int32, and k takes float32 \(float g\)"),
        ("int i, long n", "int32 int32", r"args\[1\]: .* int32, and k takes int64"),
        ("half h", "float16", "scalar float16, and k takes int16"),
        ("long n", "int64[]", "an array of int64, and k takes int64"),
        ("float *y", "int64", "a scalar int64, and k takes a pointer to float32"),
        ("const int *restrict at", "int64[]", "array of int64, and k takes a pointer to int32"),
        ("const double m[4][4]", "float32[]", "array of float32, and k takes a pointer to float64"),
        ("float *y, int n", "float32[]", r"takes 2 arguments \(float \*y, int n\), and args has 1"),
        ("void", "float32[]", "takes 0 arguments"),
    ],
)
def test_a_c_parameter_that_differs_is_named(compiler_of, parameters, types, message):
    with pytest.raises(Refused, match=message):
        compiler_of(parameters, types).identify({"WIDE": 0})


def test_a_type_that_a_knob_chooses_is_compared_for_each_config(compiler_of):
    compiler = compiler_of("real *y", "float32[]")
    assert compiler.identify({"WIDE": 0})
    with pytest.raises(Refused, match=r"a pointer to float64 \(real \*y\)"):
        compiler.identify({"WIDE": 1})


def test_a_scalar_in_a_register_fits_only_its_own_kind_and_width():
    for own, passed in product(TypeName.__args__, repeat=2):
        fits = own.lstrip("u") == passed.lstrip("u")
        with nullcontext() if fits else pytest.raises(Refused):
            check_arguments("k", [ParameterType(False, own)], [arg(passed)], in_registers=True)


@pytest.mark.slow
def test_wrong_args_are_an_input_error_before_any_trial(fleet):
    message = "'gain' is a scalar float64, and k takes float32 (float gain)"
    for command in "tune", "check":
        done = fleet(command, CASE, status=2)
        assert message in done.stderr
    assert fleet.json("trials") == []


@pytest.mark.slow
def test_only_the_configs_whose_signature_differs_are_lost(fleet, tmp_path):
    before = "#if MODE == 0\n#define T double\n#else\n#define T float\n#endif"
    task = write_task(
        tmp_path / "t", knobs="MODE = [0, 1]", before=before, signature="T *y, T *x, int n"
    )
    assert fleet.json("tune", task)["winners"][0]["config"] == {"MODE": 1}
    assert "a pointer to float64" in fleet.json("trials")[0]["detail"]
    assert "float64" in fleet("check", task, "--config", "MODE=0", status=2).stderr


@pytest.mark.slow
def test_the_python_api_raises_for_a_type_that_only_the_compiler_knows():
    source = "typedef __typeof__(1.0) real;\nvoid k(real *y) { y[0] = A; }"
    with pytest.raises(tuner.InputError, match=r"'y' is an array of float32.*to float64"):
        tuner.tune(source, [np.ones(8, np.float32)], {"A": [1, 2]}, timing=QUICK.values())


@pytest.mark.slow
@pytest.mark.parametrize("backend", gpu_backends())
def test_a_gpu_kernel_of_another_type_is_refused(backend, tmp_path, selector_for, open_workspace):
    folder = shutil.copytree(CONTRACT, tmp_path / "contract")
    # Only the later launch differs, and by no size.
    edit(folder / "kernel.cu", "second(float *y", "second(int *y")
    edit(
        folder / "kernel.cl",
        "kernel void second(global float",
        "typedef int I;\nkernel void second(global I",
    )
    edit(folder / "kernel.wgsl", "y: array<f32>", "y: array<i32>")
    edit(folder / "kernel.wgsl", "select(2.0, 3.0, wrong) * t[id.x]", "1")
    with pytest.raises(InputError, match=r"args\[0\]: 'y' is an array of float32, .* int32"):
        inspect_task(open_workspace(folder, selector_for(backend), backend), never)


def test_a_binding_has_a_number_type_unless_it_is_a_mixed_struct_or_a_vector():
    code = """alias Real = f32; struct Data { values: array<Real>, } struct Two { a: u32, b: f32 }
    @group(0) @binding(0) var<storage> a: Data; @group(0) @binding(1) var<uniform> b: Two;
    @group(0) @binding(2) var<storage> c: array<vec4f>;
    @group(0) @binding(3) var<uniform> d: i32;"""
    assert read_wgsl(code).numbers == {0: "float32", 1: "", 2: "", 3: "int32"}
