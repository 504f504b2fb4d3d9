"""Runs each step of the report in a process of its own, and records how it went.

report.json is rewritten after each step. It has format, date, seconds, complete, passed, reason and
steps. Each step has step, device, status (ok, skipped, failed or timeout), seconds, summary,
problems and figures.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.gpu.environment import ROOT

FORMAT = 1
OK, SKIPPED, FAILED, TIMEOUT = "ok", "skipped", "failed", "timeout"
# A process that is stuck in a driver does not die when it is killed.
KILL_WAIT_S = 1


@dataclass(frozen=True)
class Step:
    """`function` is `module:name` in this package, or a full import path."""

    name: str
    function: str
    share: float


class Report:
    """The JSON file is rewritten after every step, so a lost machine still leaves most of it.

    `options` are members of each `StepRun`.
    """

    def __init__(
        self, folder: Path, scratch: Path, environment: dict[str, str], options: dict[str, Any]
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._json, self._log = folder / "report.json", folder / "report.log"
        self._log.write_text("")
        self._scratch, self._options = scratch, options
        # The user's own field is left alone. Device locks stay shared with any running agent.
        own = {"FLEET_HOME": str(scratch / "home"), "FLEET_URL": "", "TMPDIR": str(scratch)}
        self._environment = environment | own | {"PYTHONUNBUFFERED": "1"}
        self._started = time.monotonic()
        self._date = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._steps: list[dict[str, Any]] = []
        self._write(complete=False)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def run(self, step: Step, selector: str, limit_s: float) -> dict[str, Any]:
        """Gives the step's figures. Those that it had saved before a crash or a hang are kept."""
        started, title = time.monotonic(), f"{step.name} {selector}".strip()
        saved = self._scratch / f"step-{len(self._steps)}.json"
        request = {
            "selector": selector,
            "deadline": time.time() + limit_s,
            "scratch": str(self._scratch),
            "file": str(saved),
        } | self._options
        self._say(f"\n== {title} (at most {limit_s:.0f} s)", terminal=False)
        code = self._call(step.function, request, limit_s)
        result = json.loads(saved.read_text()) if saved.exists() else {}
        problems, figures = result.get("problems", []), result.get("figures", {})
        if code is None:
            status, problems = TIMEOUT, [*problems, f"It was stopped after {limit_s:.0f} s."]
        elif code and not problems:
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            status, problems = FAILED, [f"It ended with status {code}: {last}"]
        else:
            status = FAILED if problems else SKIPPED if result.get("skipped") else OK
        seconds, summary = round(time.monotonic() - started, 1), result.get("summary", "")
        about = {"step": step.name, "device": selector, "status": status, "seconds": seconds}
        self._steps.append(about | {"summary": summary, "problems": problems, "figures": figures})
        self._write(complete=False)
        lines = [f"{status:8}{title:24}{seconds:4.0f} s  {summary}", *problems]
        self._say(f"\n{'':8}".join(lines))
        return dict(figures)

    def finish(self, interrupted: bool = False) -> bool:
        """Whether it passed: nothing failed, and something ran on the GPU."""
        bad = [each["step"] for each in self._steps if each["status"] in (FAILED, TIMEOUT)]
        if interrupted:
            reason = "it was interrupted"
        elif bad:
            reason = f"see {', '.join(dict.fromkeys(bad))}"
        else:
            ran = any(each["status"] == OK for each in self._steps[1:])
            reason = "" if ran else "every step was skipped"
        self._write(complete=not interrupted, passed=not reason, reason=reason)
        verdict = f"Failed: {reason}" if reason else "Passed"
        self._say(f"{verdict}. It took {self.elapsed_s:.0f} s. Wrote {self._json} and {self._log}.")
        return not reason

    def _call(self, function: str, request: dict[str, Any], limit_s: float) -> int | None:
        """The exit status, or None if the time ran out."""
        with self._log.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.gpu.step", function, json.dumps(request)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=self._environment,
                start_new_session=True,
            )
        try:
            return process.wait(limit_s)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(KILL_WAIT_S)

    def _say(self, text: str, terminal: bool = True) -> None:
        with self._log.open("a") as log:
            print(text, file=log)
        if terminal:
            print(text, flush=True)

    def _write(self, complete: bool, passed: bool = False, reason: str = "") -> None:
        head = {"format": FORMAT, "date": self._date, "seconds": round(self.elapsed_s, 1)}
        verdict = {"complete": complete, "passed": passed, "reason": reason}
        self._json.write_text(json.dumps(head | verdict | {"steps": self._steps}, indent=1))
