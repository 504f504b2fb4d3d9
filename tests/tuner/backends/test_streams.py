"""What CUDA and HIP ask of their drivers, seen by the stand-ins."""

import shutil
import subprocess
import sys
import time

import pytest

from tests.support import CONTRACT, edit
from tuner.backends.devices import device_for_task, survey
from tuner.core.backends import Needs
from tuner.isolate.child import never
from tuner.measure.worker import COLD_AFTER_S, COLD_WARM_UP_S

pytestmark = pytest.mark.slow

BASELINE = {"MODE": 0, "BLOCK": 64, "SHARED": 64, "TURNS": 1}
both = pytest.mark.parametrize("backend", ["cuda", "hip"])


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_LOG", str(log := tmp_path / "calls"))
    return lambda: set(log.read_text().splitlines())


@both
def test_a_batch_is_queued_whole_on_the_named_device(backend, selector_for, open_ladder, calls):
    assert (
        open_ladder(CONTRACT, selector_for(backend)).evaluate(BASELINE, None, never).status == "ok"
    )
    assert calls() == {"opened 1", "held 1"}


@both
def test_a_device_that_cannot_wait_is_still_timed(
    backend, selector_for, open_ladder, calls, monkeypatch
):
    monkeypatch.setenv("STANDIN_CANNOT_WAIT", "1")
    assert (
        open_ladder(CONTRACT, selector_for(backend)).evaluate(BASELINE, None, never).status == "ok"
    )
    assert calls() == {"opened 1"}


@both
def test_dynamic_shared_memory_counts_and_may_pass_48_kib(
    backend, selector_for, open_ladder, tmp_path, calls
):
    folder = shutil.copytree(CONTRACT, tmp_path / "task")
    edit(folder / "kernel.cu", "__shared__ float tile[SHARED];", "float *tile = dynamic;")
    edit(
        folder / "kernel.cu",
        "__global__ void first",
        "extern __shared__ float dynamic[];\n__global__ void first",
    )
    edit(
        folder / "task.toml", f"[kernel.{backend}]", f'[kernel.{backend}]\nshared = "240 * SHARED"'
    )
    trial = open_ladder(folder, selector_for(backend)).evaluate(
        BASELINE | {"SHARED": 256}, None, never
    )
    assert (trial.status, trial.statistics["shared_bytes"]) == ("ok", 61440)
    assert not any("second" in call for call in calls())


@both
def test_a_write_past_an_array_is_seen(backend, selector_for, open_ladder, tmp_path):
    folder = shutil.copytree(CONTRACT, tmp_path / "task")
    edit(folder / "kernel.cu", "if (there < n)", "if (there <= n)")
    trial = open_ladder(folder, selector_for(backend)).evaluate(BASELINE, None, never)
    assert trial.rejection.detail.endswith("4 bytes past the end of t")


def test_the_real_hip_runtime_has_every_function_that_is_called(needs_compiler):
    needs_compiler("hip")
    code = (
        "from tuner.backends.hip.library import load; real = load('amdhip64')\n"
        "from tuner.backends.hip.driver import SIGNATURES\n"
        "print(sum(hasattr(real, name) for name in SIGNATURES) / len(SIGNATURES))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1.0\n"


@pytest.mark.parametrize(("code", "failed"), [(100, False), (803, True)])
def test_a_broken_driver_is_distinguished_from_a_missing_gpu(
    code, failed, selector_for, monkeypatch, caplog
):
    selector_for("cuda")
    monkeypatch.setenv("STANDIN_INIT_ERROR", str(code))
    assert survey(["cuda"])[0].failed == failed
    assert device_for_task(Needs(["c", "cuda"]), None, "t").selector == "cpu"
    assert ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in caplog.text) == failed


def test_a_gpu_is_warmed_up_after_a_pause_and_not_between_samples(selector_for, open_workspace):
    workspace = open_workspace(CONTRACT, selector_for("cuda"))
    runner, binary = workspace.runner(never), workspace.builds.get(BASELINE, never).result

    def call_s():
        started = time.monotonic()
        runner.sample(binary, 1, never)
        return time.monotonic() - started

    assert min(call_s() for _ in range(20)) < COLD_WARM_UP_S
    time.sleep(1.1 * COLD_AFTER_S)
    assert call_s() >= COLD_WARM_UP_S
