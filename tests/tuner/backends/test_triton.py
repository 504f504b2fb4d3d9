"""`[kernel.python]` with torch, numba, and Triton's interpreter and compiler."""

import subprocess
import sys
from contextlib import nullcontext

import pytest

from tests.python_tasks import by_knob, write_python_task
from tests.support import QUICK_FLAGS, ROOT
from tuner.backends.python.packages import INTERPRETED
from tuner.backends.python.runtime import PythonRuntime, TensorMemory
from tuner.core.trial import Refused
from tuner.isolate.child import never
from tuner.measure.checker import Checker
from tuner.measure.values import load_cases

pytestmark = pytest.mark.torch

SOFTMAX = ROOT / "examples" / "softmax"
TORCH = 'arrays = "torch"'
HEAVY = """
import triton, triton.language as tl

@triton.jit
def product(y, x, MODE: tl.constexpr):
    tl.static_assert(MODE != 1, "no such mode")
    at = tl.arange(0, 16)
    if MODE == 2 or MODE == 4:
        SIZE: tl.constexpr = 128 if MODE == 2 else 256
        rows, steps = tl.arange(0, SIZE)[:, None], tl.arange(0, 64)[None, :]
        sums = tl.zeros([SIZE, SIZE], tl.float32)
        for turn in tl.range(0, 99, num_stages=8):
            tile = (rows + turn * SIZE) * 64 + steps
            sums = tl.dot(tl.load(x + tile), tl.trans(tl.load(y + tile)), sums)
        tl.store(y + rows * SIZE + tl.trans(rows), sums)
    elif MODE == 3:
        wide = tl.arange(0, 16384)
        values = tl.load(x + wide)
        tl.store(y + wide, values / tl.sum(values))
    else:
        tl.store(y + at, tl.sin(tl.load(x + at)))
"""


@pytest.fixture(autouse=True)
def triton_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)


def test_a_kernel_and_its_reference_use_torch(fleet, tmp_path):
    args = '[{ name = "y", role = "out", type = "bfloat16", shape = [4, "N"] },'
    args += '{ name = "x", type = "bfloat16", shape = [4, "N"] }]'
    body = "assert x.dtype == torch.bfloat16 and x.shape[0] == 4\ntorch.mul(x, 2 + MODE % 2, out=y)"
    reference = "import torch\ndef ref(x): return {'y': 2 * torch.from_numpy(x).bfloat16()}"
    options = {"signature": "y, x, MODE", "args": args, "reference": reference}
    fleet("tune", write_python_task(tmp_path / "t", body, "import torch", "", TORCH, **options))
    trials = by_knob(fleet.json("trials"))
    assert [trials[mode]["status"] for mode in range(3)] == ["ok", "wrong", "ok"]


def test_numba_compiles_under_the_build_limit(fleet, tmp_path):
    before = """
    import time, numba
    from numba.extending import overload

    def slow_to_compile(): ...

    @overload(slow_to_compile)
    def _():
        time.sleep(100)

    @numba.njit
    def good(y, x):
        for i in range(len(x)):
            y[i] = 2 * x[i]

    @numba.njit
    def bad(y, x):
        y.no_such_method()

    @numba.njit
    def slow(y, x):
        slow_to_compile()
    """
    limits = "limits = { build = 15, run = 100 }"
    fleet(
        "tune", write_python_task(tmp_path / "t", "[good, bad, slow][MODE](y, x)", before, limits)
    )
    trials = by_knob(fleet.json("trials"))
    assert [trials[mode]["status"] for mode in range(3)] == ["ok", "build-error", "build-timeout"]
    assert "no_such_method" in trials[1]["detail"]


def test_the_interpreter_checks_answers_and_its_times_are_marked(fleet, monkeypatch):
    words = "tune", SOFTMAX, "--shape", "ROWS=2,WIDTH=300", "--budget", 2, *QUICK_FLAGS
    assert "Triton needs a GPU" in fleet(*words, status=2).stderr
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    (winner,) = fleet.json(*words)["winners"]
    assert {each["note"] for each in [winner, *fleet.json("trials")]} == {INTERPRETED}


def test_a_gpu_box_never_takes_the_interpreters_times_or_a_cpu_torchs(fleet, selector_for):
    words = "check", SOFTMAX, "--shape", "ROWS=2,WIDTH=64", "--device", selector_for("cuda")
    assert "would not use" in fleet(*words, status=2, TRITON_INTERPRET=1).stderr
    assert "cannot use this GPU" in fleet(*words, status=1, CUDA_VISIBLE_DEVICES="").stderr


@pytest.mark.parametrize("target", ["sm_90", "gfx1151"])
def test_a_target_gives_statistics_with_no_gpu(fleet, target):
    config = "BLOCK=1024,num_warps=8"
    (built,) = fleet.json(
        "check", SOFTMAX, "--target", target, "--config", config, TRITON_INTERPRET=1
    )
    figures = built["statistics"]
    assert (built["status"], figures["threads"], figures["spills"]) == ("ok", 256, 0)
    assert 8 < figures["registers"] < 100
    assert figures["shared_bytes"] > 0


def test_the_static_rung_rejects_what_does_not_fit(fleet, tmp_path):
    body = """
    assert x.is_cuda
    product[(1,)](y, torch.empty_like(x), MODE, num_warps={3: 1, 4: 32}.get(MODE, 8))
    """
    knobs, before = "[knobs]\nMODE = [0, 1, 2, 3, 4]", f"import torch\n{HEAVY}"
    task = write_python_task(
        tmp_path / "t", body, before, "limits = { build = 200 }", TORCH, knobs=knobs
    )
    built = by_knob(fleet.json("check", task, "--target", "sm_90"))
    assert [built[mode]["status"] for mode in range(5)] == [
        "ok",
        "build-error",
        *["static-reject"] * 3,
    ]
    assert built[0]["statistics"]["spills"] == 0
    assert "no such mode" in built[1]["detail"]
    assert built[2]["statistics"]["shared_bytes"] > 228 * 1024
    assert "spills" in built[3]["detail"]
    assert "registers" in built[4]["detail"].lower()


def test_the_worker_gives_triton_an_allocator(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    before = "from triton.runtime._allocation import _allocator"
    body = "y[:] = 2 * x * len(_allocator.get()(1, 16, None))"
    task = write_python_task(tmp_path / "t", body, before, "", TORCH)
    assert fleet.json("check", task, *QUICK_FLAGS)[0]["status"] == "ok"


def test_an_old_triton_is_named(fleet, tmp_path):
    before = "import triton"
    task = write_python_task(tmp_path / "t", "y[:] = x", before, "", TORCH)
    (tmp_path / "triton.py").write_text('__version__ = "3.5.1+git"')
    words = "check", task, "--target", "sm_90"
    done = fleet.process(*words, status=2, PYTHONPATH=tmp_path)
    assert "Triton 3.5.1+git is too old" in done.stderr


def test_an_entry_that_needs_real_values_is_not_called_built(fleet, tmp_path):
    task = write_python_task(tmp_path / "t", "x.cpu().numpy()", "import triton", "", TORCH)
    (built,) = fleet.json("check", task, "--target", "sm_90", "--config", "MODE=0", status=1)
    assert "cannot run without a GPU" in built["detail"]


@pytest.mark.parametrize("target", ["sm_90", "gfx1151"])
def test_what_is_built_ahead_is_what_a_launch_on_real_tensors_looks_for(fleet, tmp_path, target):
    fleet(
        "check", SOFTMAX, "--target", target, "--config", "BLOCK=256", "--shape", "ROWS=2,WIDTH=64"
    )
    built = set((tmp_path / "triton").rglob("softmax_rows.json"))
    program = f"""
import sys, torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from tuner.backends.python.triton_build import _TargetDriver
sys.path.insert(0, {str(SOFTMAX)!r})
sys.dont_write_bytecode = True
from softmax import softmax_rows
target = {("cuda", 90, 32) if target == "sm_90" else ("hip", target, 32)}
driver.set_active(_TargetDriver(GPUTarget(*target)))
x = torch.ones(2, 64)
softmax_rows.run(x, x, 64, BLOCK=256, num_warps=4, num_stages=1, grid=(2,), warmup=True)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert set((tmp_path / "triton").rglob("softmax_rows.json")) == built != set()


def test_a_gpus_memory_is_written_viewed_and_read(tmp_path, open_workspace, monkeypatch):
    """The CPU's tensors stand in for a GPU's."""
    task = write_python_task(tmp_path / "t", "y[:] = (2 + MODE) * x", "import torch", "", TORCH)
    workspace = open_workspace(task, backend="python")
    workspace.runner(never)
    for name in "FLEET_ON_MISS", "OMP_NUM_THREADS":
        monkeypatch.setenv(name, "1")
    runtime, problem = PythonRuntime(workspace.source, tmp_path), workspace.problems[0]
    runtime._gpu = "cpu"
    assert isinstance(runtime.allocate(1), TensorMemory)
    checker = Checker(runtime, problem, 0, load_cases(problem, workspace.scratch, 0))
    right, wrong = (workspace.builds.binary({"MODE": mode}, never).path for mode in (0, 1))
    checker.check(right, 0, nullcontext())
    with pytest.raises(Refused, match="values of y are wrong"):
        checker.check(wrong, 0, nullcontext())
