"""The steps that run the GPU tests: the backends' contract, and the families."""

import os
from typing import Any

import pytest

from benchmarks.gpu.chain import locked_device
from benchmarks.gpu.step import StepRun


def contract(run: StepRun) -> None:
    _run_tests(run, "tests/tuner/backends/test_contract.py")


def families(run: StepRun) -> None:
    _run_tests(run, "tests/tuner/task/test_families.py")


def _run_tests(run: StepRun, file: str) -> None:
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # The machine's own may be slow or broken.
    words = [file, "-v", "--gpu", "--device", run.selector, "-k", run.selector.partition(":")[0]]
    words += ["-p", "pytest_timeout", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    with locked_device(run):
        status = pytest.main([*words, *(["--faults"] if run.faults else [])], [_Recorder(run)])
    run.require(status in (0, pytest.ExitCode.TESTS_FAILED), f"pytest ended with {status!r}.")


class _Recorder:
    """Records each test as it ends, so that a later hang loses none."""

    def __init__(self, run: StepRun) -> None:
        self._run = run
        self._outcomes: dict[str, str] = {}

    def pytest_collection_finish(self, session: Any) -> None:
        self._outcomes = {item.name: "not run" for item in session.items}
        self._run.record(tests=self._outcomes)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._outcomes[name := report.nodeid.partition("::")[2]] = report.outcome
            passed = sum(outcome == "passed" for outcome in self._outcomes.values())
            self._run.record(f"{passed} of {len(self._outcomes)} passed", tests=self._outcomes)
            if report.failed:
                print(f"\n{report.longreprtext}")
                lines = [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
                self._run.require(False, f"{name}: {''.join(lines[:1])[1:].strip()[:300]}")

    def pytest_sessionfinish(self) -> None:
        self._run.require("passed" in self._outcomes.values(), "No test passed.")
