"""The process that runs one step of the report. Usage: step FUNCTION REQUEST."""

import faulthandler
import json
import pkgutil
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class StepRun:
    """What a step is given, and where it records its results. Each is saved at once."""

    selector: str
    deadline: float
    scratch: str
    file: str
    faults: bool = False
    budget: int = 1
    _result: dict[str, Any] = field(default_factory=lambda: {"figures": {}, "problems": []})

    @property
    def left_s(self) -> float:
        return self.deadline - time.time()

    def record(self, summary: str = "", **figures: Any) -> None:
        self._result["figures"] |= figures
        self._save(summary=summary or self._result.get("summary", ""))

    def require(self, holds: object, problem: str) -> None:
        """The step goes on, and fails at its end."""
        if not holds:
            self._save(problems=[*self._result["problems"], problem])

    def skip(self, reason: str) -> None:
        self._save(skipped=True, summary=reason)

    def _save(self, **changes: Any) -> None:
        self._result |= changes
        (new := Path(f"{self.file}.new")).write_text(json.dumps(self._result))
        new.replace(self.file)


def main(function: str, request: str) -> None:
    run = StepRun(**json.loads(request))
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(0.5, run.left_s - 0.5))  # The log shows where it hung.
    try:
        pkgutil.resolve_name(function if "." in function else f"benchmarks.gpu.{function}")(run)
    except Exception as error:
        traceback.print_exc()
        missing = isinstance(error, ModuleNotFoundError)
        remedy = ". Bring it with `make gpu-kit`, or run `make setup-gpu`." if missing else ""
        run.require(False, f"{type(error).__name__}: {error}{remedy}")


if __name__ == "__main__":
    main(*sys.argv[1:])
