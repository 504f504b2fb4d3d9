"""What a dispatch runs at a shape is what the task has there, and what was checked."""

import ctypes
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fleet.field.records import DispatchRecord, DispatchTarget
from fleet.results.exports.dispatch.library import as_gpu_source
from tests.support import DOUBLE, write_task
from tuner import look_up
from tuner.core.errors import InputError
from tuner.interop.dispatch.conditions import variant_of
from tuner.interop.dispatch.constraints import constraints_of
from tuner.interop.dispatch.forms import legal_forms
from tuner.interop.dispatch.rule import Goal, Node, Rule, Scores
from tuner.task.file import load_tasks

pytestmark = pytest.mark.slow

TILED = """
#ifdef TILE
for (int i = 0; i < n / TILE * TILE; i++) y[i] = 2 * x[i];
#else
for (int i = 0; i < n - SHORT; i++) y[i] = 2 * x[i];
#endif
"""
# Names that are pasted or are a header's members, and a flag's macro that one variant removes.
NAMES = """
#include <stdlib.h>
#define CAT_(a, b) a##b
#define CAT(a, b) CAT_(a, b)
#define HAS_twice 1
#if MODE == 2
#undef W
#endif
static float twice(float v) { return 2 * v; }
static int rem(int a) { return div(a, 1).rem; }
"""
PASTED = """
#if CAT(HAS_, OP) && defined(W) == (MODE == 1)
for (int i = 0; i < n; i++) y[i] = OP(x[i]) + rem(i);
#endif
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(fleet, *parts, **keys):
    fleet("tune", write_task(Path("t"), *parts, **keys), "--device", "cpu", "--budget", 4)


def check_libraries(fleet, sizes, *flags):
    for file in "libk.so", "k.c":
        fleet("dispatch", "t", "--to", file)
    subprocess.run(["cc", *flags, "-shared", "-fPIC", "k.c", "-o", "own.so"], check=True)
    for file in "libk.so", "own.so":
        for n in sizes:
            x, y = np.arange(1, n + 1, dtype=np.float32), np.zeros(n, np.float32)
            ctypes.CDLL(str(Path(file).absolute())).k(y.ctypes, x.ctypes, n)
            assert (y == 2 * x).all(), (file, n)


def tune_tiled(fleet, short):
    knobs = 'TILE = { values = [32], when = "N >= 160" }\nSHORT = [' + short + "]"
    tune(fleet, TILED, knobs, 'rules = ["N % TILE == 0"]', shapes="[{N=1024}, {N=2048}]")


def test_a_knob_is_not_defined_where_it_is_inactive(fleet):
    tune_tiled(fleet, "0")
    check_libraries(fleet, [1, 132, 159, 160, 512])


def test_a_form_that_no_tuned_shape_has_is_checked(fleet):
    tune_tiled(fleet, "1")
    assert "SHORT=1 fails at N=" in fleet("dispatch", "t", status=1).stderr


def test_a_variant_means_what_it_did_alone(fleet):
    knobs, rules = 'MODE = [1, 2]\nOP = ["twice"]', 'rules = ["(N < 100) == (MODE == 1)"]'
    keys = {"before": NAMES, "shapes": "[{N=64}, {N=1024}]", "kernel": 'flags = ["-DW=4"]'}
    tune(fleet, PASTED, knobs, rules, **keys)
    check_libraries(fleet, [64, 1024], "-DW=4")


def test_a_small_size_gets_ragged_checks_and_a_fallback(fleet):
    body = f"burn(R == 1 ? 9 : 1); n -= n % R; {DOUBLE}"
    tune(fleet, body, "R = [1, 2]", shapes="[{N=2}, {N=4}, {N=6}]")
    assert "R=2 fails at N=" in fleet("dispatch", "t").stderr
    fleet("bans", "add", "R == 2 and N % 2 == 1", "--task", "t", "--reason", "test")
    fleet("dispatch", "t", "--to", "r.json")
    assert [look_up("r.json", "t", "cpu", {"N": n}).config["R"] for n in (1, 3, 4)] == [1, 1, 2]


def test_qmatmul_is_joined_for_one_type_which_a_caller_may_name(fleet):
    Path("w.csv").write_text("M,N,K\n1,16,64\n9,32,128\n")
    fleet("peaks", "--gflops", 9999, "--bandwidth", 9999, "--device", "cpu")
    tuning = "--device", "cpu", "--workload", "w.csv", "--budget", 1, "--timing", "admit"
    fleet("tune", "qmatmul", *tuning)
    for file in "q.so", "q.c", "q.h", "q.py", "q.json":
        fleet("dispatch", "qmatmul", "--configs", 1, "--to", file)
    fleet("export", "--to", "winners.json")
    assert ctypes.CDLL(str(Path("q.so").absolute())).qmatmul
    assert "const void *w" in Path("q.c").read_text().partition("*/")[0]
    assert "-DTYPE=Q4_0 -DTYPE_Q4_0=1" in Path("q.h").read_text()
    module, shape = runpy.run_path("q.py"), {"M": 1, "N": 16, "K": 64}
    (device,) = module["DEVICES"]
    for kind, has in ("Q4_0", True), ("Q8_0", False):
        assert bool(module["choose"](device, **shape, TYPE=kind)) == has
        for file in "q.json", "winners.json":
            assert bool(look_up(file, "qmatmul", device, shape | {"TYPE": kind})) == has


def rule_of(task, backend, config, shape):
    variant = variant_of(config, config, constraints_of(task, backend, {}, []))
    return Rule(["N"], [variant], [Node([0])], [shape])


def test_only_the_forms_that_a_shape_can_have_are_compiled():
    knobs = 'A = { values = [1], when = "N > 8" }\nB = { values = [1], when = "N > 500" }'
    (task,) = load_tasks([write_task(Path("t"), knobs=knobs, top='rules = ["N % 40 == 0"]')])
    forms = legal_forms(rule_of(task, "c", {"A": 1, "B": 1}, [80]))
    assert [list(each.config) for each in forms] == [["A", "B"], ["A"], []]


def test_a_gpu_source_is_refused_if_a_namespace_would_hide_a_function():
    launch = '[kernel.cuda]\nsource = "k.cu"\ngrid = ["N"]\nblock = [1]\n'
    folder = write_task(Path("t"), tables=launch)
    (folder / "k.cu").write_text(
        "__device__ float twice(float v) { return 2 * v; }\n"
        "__global__ void k(float *y, float *x, int n) { *y = ::twice(*x); }\n"
    )
    (task,) = load_tasks([folder])
    target, scores = DispatchTarget("t", "card", "cuda", 0), Scores(1, 1, 1, {}, 1, 0, [])
    record = DispatchRecord(target, Goal(), rule_of(task, "cuda", {"MODE": 1}, [8]), scores)
    with pytest.raises(InputError, match="::twice would not be found"):
        as_gpu_source(record, task, "all.cu")
