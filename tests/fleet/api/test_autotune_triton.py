"""`@tuner.autotune` and `tuner.tune` with torch, and with Triton's interpreter and compiler."""

import json
import re
import shutil
import sys
from textwrap import dedent

import pytest

from tests.support import QUICK_FLAGS, ROOT

pytestmark = pytest.mark.torch

EXAMPLE = ROOT / "examples" / "triton"


@pytest.fixture
def python(tmp_path, fleet, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton-cache"))

    def run(text):
        (tmp_path / "program.py").write_text(dedent(text))
        done = fleet.process("program.py", command=[sys.executable])
        assert "untuned" not in done.stderr, done.stderr
        return done

    return run


@pytest.mark.timeout(600)
def test_the_readmes_example_is_captured_built_tuned_and_used(fleet, python, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    tasks = json.loads(fleet("capture", "--json", "--", sys.executable, "serve.py").stdout)["tasks"]
    assert [(t["shapes"], t["calls"]) for t in tasks] == [(1, 4), (1, 4), (2, 4), (2, 4)]
    for task, target in zip(tasks, ["sm_90", "gfx1151"] * 2, strict=True):
        folder = f"captured/{task['task']}"
        built = fleet.json("check", folder, "--target", target, "--budget", 1)
        assert built[0]["statistics"]["registers"] > 0
    assert len(fleet.json("tune", "captured", *QUICK_FLAGS)["winners"]) == 6
    assert {trial["status"] for trial in fleet.json("trials")} == {"ok"}
    assert fleet("winners").stdout.count("interpreter") == 1
    assert "Fleet" not in fleet.process("serve.py", command=[sys.executable]).stderr


def test_the_examples_differ_from_tritons_only_in_the_decorator(python, tmp_path):
    for file in EXAMPLE.glob("*.py"):
        text = file.read_text().replace("import tuner\n", "")
        (tmp_path / file.name).write_text(text.replace("@tuner.autotune", "@triton.autotune"))
    done = python("""
    import functools, runpy, triton
    once = lambda call, quantiles: [call() or 1.0] * 3  # Triton's own timer needs a GPU.
    triton.autotune = functools.partial(triton.autotune, do_bench=once)
    runpy.run_path("serve.py")
    """)
    assert len(re.findall("num_warps", done.stdout)) == 4


def test_hooks_heuristics_locks_and_objects_among_the_knobs(fleet, python):
    done = python("""
    import torch, triton, triton.language as tl, tuner

    def clear(named):
        named["total"].zero_()

    def make(block, kind):
        most = block * 2 if block > 16 else None
        return triton.Config({"BLOCK": block, "ACC": kind}, pre_hook=clear, maxnreg=most)

    def check(named, exception):
        assert exception is None and named["lock"].item() == 0

    @triton.heuristics({"HALF": lambda named: named["n"] // 2})
    @tuner.autotune(
        [make(16, tl.float32), make(32, tl.float64), make(64, tl.int32), make(24, tl.float32)],
        key=["n"], restore_value=["x"], post_hook=check, warmup=5, rep=10,
    )
    @triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
    @triton.jit(do_not_specialize=["n"])
    def add_up(total, lock, x, n, HALF: tl.constexpr, EVEN: tl.constexpr, BLOCK: tl.constexpr,
               ACC: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + at) if EVEN else tl.load(x + at, at < n, 0)
        tl.store(x + at, values + HALF, at < n)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + tl.sum(values.to(ACC)))
        tl.atomic_xchg(lock, 0)

    x = torch.rand(80, generator=torch.Generator().manual_seed(0))
    before, total, lock = x.clone(), torch.ones(1), torch.zeros(1, dtype=torch.int32)
    add_up[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](total, lock, x, 80)
    assert torch.allclose(total, before.sum()) and torch.equal(x, before + 40)
    print(type(add_up.fn.best_config).__name__)
    """)
    assert done.stdout == "Config\n"
    trials = {t["config"]["BLOCK"]: t for t in fleet.json("trials")}
    assert [trials[block]["status"] for block in (16, 32, 64, 24)] == ["ok", "ok", "wrong", "crash"]
    assert (trials[16]["config"]["ACC"], trials[16]["config"]["maxnreg"]) == ("fp32", "None")


def test_strides_aliasing_dtypes_and_requires_grad_survive(fleet, python):
    python("""
    import torch, tuner

    @tuner.autotune(knobs={"MODE": [0, 1, 2]}, key=["x"], timing="admit")
    def f(x, row, keep, z, small, MODE):
        assert x.dtype == torch.bfloat16 and x.stride() == (1, 8) and x.requires_grad
        assert row.data_ptr() == x.data_ptr() + 16 and torch.is_grad_enabled()
        assert (keep.dtype, z.dtype, small.dtype) == (torch.bool, torch.cfloat, torch.float8_e4m3fn)
        return torch.where(keep, x * row[:, None], 0) * (1 + (MODE == 1)), z * small.float()

    torch.manual_seed(0)
    whole = torch.randn(4, 8, dtype=torch.bfloat16, requires_grad=True)
    others = torch.rand(6, 4) > 0.5, torch.randn(3, dtype=torch.cfloat)
    small = torch.rand(3).to(torch.float8_e4m3fn)
    f(whole[:, :6].T, whole[1, :6], *others, small)[0].sum().backward()
    assert whole.grad.any()
    """)
    statuses = {t["config"]["MODE"]: t["status"] for t in fleet.json("trials")}
    assert statuses == {0: "ok", 1: "wrong", 2: "ok"}


def test_a_first_config_that_does_not_fit_gives_way(fleet, python):
    done = python("""
    import torch, triton, triton.language as tl, tuner

    @tuner.autotune(knobs={"BLOCK": [256, 16, 32], "num_warps": [4]}, key=["n"], on_miss="default")
    @triton.jit
    def twice(y, x, n, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK < 100)
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

    x, y = torch.rand(50), torch.empty(50)
    twice[lambda meta: (triton.cdiv(50, meta["BLOCK"]),)](y, x, 50)
    print(twice.best_config["BLOCK"], torch.equal(y, 2 * x))
    knobs, grid = {"BLOCK": [256, 16, 32]}, ["ceil(n / BLOCK)"]
    best = tuner.tune(twice.fn, [y, x, 50], knobs, grid=grid, expected={"y": 2 * x}, timing="admit")
    print(*(trial.status for trial in best.trials))
    """)
    assert done.stdout == "16 True\nbuild-error ok ok\n"


def test_tensor_descriptors_reach_the_worker(fleet, python):
    python("""
    import torch, triton, triton.language as tl, tuner
    from triton.tools.tensor_descriptor import TensorDescriptor

    def set_blocks(named):
        named["y"].block_shape = named["x"].block_shape = [named["ROWS"], 16]

    @tuner.autotune([triton.Config({"ROWS": n}, pre_hook=set_blocks) for n in (4, 8)], key=["m"])
    @triton.jit
    def twice(y, x, m, ROWS: tl.constexpr):
        y.store([tl.program_id(0) * ROWS, 0], 2 * x.load([tl.program_id(0) * ROWS, 0]))

    x, y = torch.rand(16, 16), torch.empty(16, 16)
    described = (TensorDescriptor.from_tensor(each, [1, 16]) for each in (y, x))
    twice[lambda meta: (16 // meta["ROWS"],)](*described, 16)
    assert torch.equal(y, 2 * x)
    """)
    assert [trial["status"] for trial in fleet.json("trials")] == ["ok", "ok"]


def test_numba_and_tensors_for_a_c_kernel(fleet, python):
    done = python("""
    import numba, numpy as np, torch, tuner

    @numba.njit(fastmath=True)
    def square(value):
        return value * value

    @tuner.autotune(knobs={"PASSES": [200, 1]}, key=["x"], timing="admit")
    @numba.njit(cache=True)
    def squares(y, x, PASSES):
        for turn in range(PASSES):
            for i in range(len(x)):
                y[i] = square(x[i]) + 0 * turn * np.sin(x[i] + turn)

    squares(np.empty(999), np.linspace(0.1, 1, 999))
    source = "void twice(float *y, const float *x, int n) { while (n--) y[n] = K * x[n]; }"
    x = torch.rand(99)
    args = [torch.empty(99), x, 99]
    best = tuner.tune(source, args, {"K": [1, 2]}, expected={"y": 2 * x}, timing="admit")
    print(squares.best_config, best.config)
    """)
    assert done.stdout == "{'PASSES': 1} {'K': 2}\n"


def test_a_compiled_model_calls_the_kernel(fleet, python):
    python("""
    import torch, tuner

    @tuner.autotune(knobs={"PARTS": [1, 2]}, key=["x"], timing="admit")
    def twice(x, PARTS):
        return torch.cat([2 * part for part in x.chunk(PARTS)])

    model, x = torch.compile(lambda x: twice(x + 1) - 1, backend="eager"), torch.rand(8)
    assert all(torch.allclose(model(x), 2 * x + 1) for _ in range(2))
    """)
    assert len(fleet.json("winners")) == 1


def test_the_gpu_reports_step_runs_in_the_interpreter(fleet, python, tmp_path):
    request = {"selector": "cpu", "deadline": 2e9, "scratch": str(tmp_path), "file": "step.json"}
    words = "-m", "benchmarks.gpu.step", "triton_autotune:compare", json.dumps(request)
    fleet.process(*words, command=[sys.executable], PYTHONPATH=ROOT)
    result = json.loads((tmp_path / "step.json").read_text())
    assert result["problems"] == []
    assert "interpreter" in result["figures"]["note"]


def test_a_config_that_cuts_autograd_wins_only_where_nothing_is_recorded(python):
    done = python("""
    import time, torch, tuner

    @tuner.autotune(knobs={"DETACH": [0, 1]}, key=["x"], timing=["isolated", "admit"])
    def twice(x, DETACH):
        time.sleep(0.002 * (1 - DETACH))
        return 2 * (x.detach() if DETACH else x)

    for needed in False, True:
        print(twice(torch.rand(9, requires_grad=needed)).requires_grad, twice.best_config)
    """)
    assert done.stdout == "False {'DETACH': 1}\nTrue {'DETACH': 0}\n"
