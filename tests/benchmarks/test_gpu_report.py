"""`make gpu-report`, `make gpu-kit` and `make test-gpu`, on the stand-in CUDA driver."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import zipfile
from functools import partial
from importlib.metadata import packages_distributions

import psutil
import pytest
from packaging.utils import canonicalize_name

from benchmarks.gpu.devices import nvidia_figures
from benchmarks.gpu.environment import environment_with_kit, this_platform
from benchmarks.gpu.kit import wanted
from benchmarks.gpu.runner import Report, Step
from tests import standin
from tests.support import ROOT, alive, wait_for

STEPS = """
import os, subprocess, time
def hangs(run):
    run.record("half", child=subprocess.Popen(["sleep", "600"]).pid)
    time.sleep(600)
def crashes(run): os.abort()
def raises(run): import no_such_package
def objects(run): run.require(1 > 2, "It is off.")
def skips(run): run.skip("nothing to do")
def works(run): run.record("fine", figure=1)
"""


def run_steps(folder, *names):
    (folder / "made").mkdir()
    (folder / "made" / "up.py").write_text(STEPS)
    report = Report(folder / "out", folder, os.environ | {"PYTHONPATH": str(folder)}, {})
    for name in names:
        report.run(Step(name, f"made.up:{name}", 1), "cuda:0", 5 if name == "hangs" else 60)
    passed, document = report.finish(), read(folder / "out")
    assert passed == document["passed"]
    return document


def read(folder):
    assert sorted(file.name for file in folder.iterdir()) == ["report.json", "report.log"]
    return json.loads((folder / "report.json").read_text())


def python(*words, **environment):
    command = [sys.executable, "-m", *map(str, words)]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.slow
def test_a_step_that_fails_or_hangs_does_not_stop_the_next(tmp_path):
    report = run_steps(tmp_path, "hangs", "crashes", "raises", "objects", "works")
    hung, crashed, raised, objected, _ = steps = report["steps"]
    assert [step["status"] for step in steps] == ["timeout", "failed", "failed", "failed", "ok"]
    assert (report["passed"], report["complete"], hung["summary"]) == (False, True, "half")
    wait_for(lambda: not alive(hung["figures"]["child"]))
    assert "status -6" in crashed["problems"][0]
    assert "no_such_package" in raised["problems"][0]
    assert objected["problems"] == ["It is off."]
    assert "in hangs" in (tmp_path / "out" / "report.log").read_text()


@pytest.mark.parametrize(("last", "reason"), [("skips", "every step was skipped"), ("works", "")])
def test_a_report_passes_only_if_something_ran_on_the_gpu(tmp_path, last, reason):
    assert run_steps(tmp_path, "works", "skips", last)["reason"] == reason


@pytest.fixture
def gb10(selector_for):
    selector_for("cuda")


@pytest.fixture
def sensors(gb10, tmp_path, monkeypatch):
    for name, value in standin.install_sensors(tmp_path).items():
        monkeypatch.setenv(name, value)


@pytest.mark.slow
def test_the_report_tunes_gemm_and_reads_the_probe(sensors, tmp_path):
    """Only what a loaded machine cannot change is asserted."""
    python(
        "benchmarks.gpu",
        tmp_path / "out",
        "--only",
        "clock",
        "probes",
        "tune",
        "--seconds",
        200,
        "--budget",
        2,
    )
    steps = {step["step"]: step for step in read(tmp_path / "out")["steps"]}
    assert steps["devices"]["figures"]["selectors"] == ["cuda:0"]
    assert 0 < steps["clock"]["figures"]["device_over_wall"] < 1.02
    idle, loaded = (steps["probes"]["figures"][state] for state in ("idle", "under_load"))
    assert (idle["probe"]["power_w"], idle["tool"]["figures"]["power_w"]) == (10, 10)
    assert loaded["probe"]["foreign"] == loaded["probe"]["busy"] > 0
    assert steps["tune"]["figures"]["trials"] >= 2
    assert steps["tune"]["figures"]["trials_a_minute"] > 0


@pytest.mark.slow
def test_a_broken_driver_fails_the_report_and_the_gpu_tests_with_its_reason(gb10, tmp_path):
    broken = {"STANDIN_INIT_ERROR": "803"}
    report = python("benchmarks.gpu", tmp_path / "out", **broken)
    tests = python("pytest", "--gpu", "--device=cuda:0", "tests/tuner/backends", **broken)
    for done in report, tests:
        assert done.returncode == 1
        assert "No GPU was found" in done.stdout + done.stderr
        assert "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in done.stdout + done.stderr
    assert not read(tmp_path / "out")["passed"]


@pytest.mark.slow
def test_the_gpu_tests_fail_if_all_are_skipped_and_leave_out_faults(gb10):
    words = "pytest", "--gpu", "--device=cuda:0", "tests/tuner/backends/test_contract.py"
    skipped = python(*words, "-k", "command")
    assert skipped.returncode == 1
    assert "Every test was skipped" in skipped.stdout + skipped.stderr
    listed = [python(*words, "--collect-only", "-q", *more).stdout for more in ([], ["--faults"])]
    assert [each.count("_follows_a_") > 0 for each in listed] == [False, True]


def test_nvidia_smi_s_line_is_read_in_the_probe_s_units():
    figures = {"busy": 0.97, "memory": 0.25, "temperature_c": 61, "clock_mhz": 1980}
    assert nvidia_figures("97, 20480, 81920, 61, [N/A], 1980\n") == figures


def test_a_kit_has_the_target_s_wheels_less_those_that_it_has():
    def names(*arguments):
        return [each.partition("==")[0] for each in wanted(*arguments)]

    linux, mac = names("3.12", "linux-aarch64", []), names("3.11", "macos-arm64", [])
    assert {"nvidia-cuda-nvrtc", "pytest", "redis"} <= set(linux)
    assert (linux.count("numpy"), "rubicon-objc" in linux) == (1, False)
    assert ("cuda-bindings" in mac, "rubicon-objc" in mac) == (False, True)
    left_out = set(linux) - set(names("3.12", "linux-aarch64", ["cuda", "numpy"]))
    assert left_out == {name for name in linux if "cuda-" in name} | {"numpy"}
    with pytest.raises(ValueError, match="has no 'nunpy'"):
        wanted("3.12", "linux-x86_64", ["nunpy"])


def test_a_kit_is_used_without_pip_if_it_fits(tmp_path):
    (kit := tmp_path / "kit").mkdir()
    with zipfile.ZipFile(kit / "brought-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("brought.py", "print('here')")
    manifest = {"format": 1, "python": sysconfig.get_python_version(), "platform": this_platform()}
    (kit / "kit.json").write_text(json.dumps(manifest))
    assert python("brought", **environment_with_kit(tmp_path / "site", kit)).stdout == "here\n"
    (kit / "kit.json").write_text(json.dumps(manifest | {"python": "3.99"}))
    with pytest.raises(ValueError, match=r"is for Python 3\.99 .* make gpu-kit PYTHON_VERSION="):
        environment_with_kit(tmp_path / "site", kit)


@pytest.mark.slow
def test_the_report_imports_nothing_that_a_kit_lacks():
    steps = [f"benchmarks.gpu.{name}" for name in ("devices", "gemm", "instrument", "suites")]
    suites = ["conftest", "tuner.backends.test_contract", "tuner.task.test_families"]
    modules = ", ".join([*steps, *(f"tests.{name}" for name in suites), "fleet.api.tune"])
    modules += ", tuner.measure.worker, tuner.strategies.model"
    code = f"import sys; old = set(sys.modules); import {modules}; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    owners = packages_distributions()
    needed = {canonicalize_name(name) for module in loaded for name in owners.get(module, [])}
    kit = {each.partition("==")[0] for each in wanted("3.11", "linux-x86_64", [])}
    assert "pydantic" in needed
    assert needed - kit <= {"fleet-autotuner"}


@pytest.mark.parametrize(("value", "on"), [("1", True), ("0", False), ("no", False), ("", False)])
def test_only_faults_1_turns_on_the_kernels_that_hang(value, on):
    command = ["make", "--dry-run", "gpu-report", f"FAULTS={value}"]
    assert ("--faults" in subprocess.check_output(command, cwd=ROOT, text=True)) == on


@pytest.mark.slow
def test_a_hangup_ends_the_step_and_keeps_the_report(gb10, tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "~/out"]
    environment = os.environ | {"HOME": str(tmp_path)}
    default = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=ROOT, env=environment, preexec_fn=default) as report:
        log = tmp_path / "out" / "report.log"
        wait_for(lambda: log.exists() and "== clock" in log.read_text())
        (step,) = wait_for(psutil.Process(report.pid).children)
        report.send_signal(signal.SIGHUP)
    assert (report.returncode, read(tmp_path / "out")["complete"]) == (130, False)
    wait_for(lambda: not alive(step.pid))
