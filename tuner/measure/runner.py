"""The parent's view of the worker: every way in which a candidate can end it is a rejection."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.backends.base import Binary, Sample
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.child import Child, Died, Halt, Overran
from tuner.measure.limits import timeout
from tuner.measure.timing import Pace, Window

# A worker unloads nothing, so this bounds what it holds, and what candidates leak.
BINARIES_PER_WORKER = 64


class Runner:
    def __init__(self, options: Mapping[str, Any], cores: list[int], scratch: Path) -> None:
        self._child = Child("tuner.measure.worker:Worker", options, cores, scratch)
        self._limit_s: float = options["run_limit_s"]
        self._loaded: set[str] = set()

    def check(self, binary: Binary, problem: int, call: int, halt: Halt) -> Sample:
        self._loaded.add(binary.path)
        return Sample(**self._call("check", halt, binary=binary.path, problem=problem, call=call))

    def adopt(self, binary: Binary, problem: int, halt: Halt) -> None:
        self._call("adopt", halt, binary=binary.path, problem=problem)

    def window(
        self, binary: Binary, queued: bool, sentinel: Binary | None, pace: Pace | None, halt: Halt
    ) -> tuple[Window, float]:
        """A timing window, and the seconds for which it kept the device busy."""
        path = sentinel.path if sentinel else None
        done = self._call(
            "window", halt, binary=binary.path, queued=queued, sentinel=path, pace=pace
        )
        return Window(**done["window"]), done["busy_s"]

    def sample(self, binary: Binary, launches: int, halt: Halt) -> Sample:
        return Sample(**self._call("sample", halt, binary=binary.path, launches=launches))

    def replace_if_worn(self) -> None:
        if len(self._loaded) >= BINARIES_PER_WORKER:
            self.close()

    def close(self) -> None:
        self._child.close()
        self._loaded.clear()

    def _call(self, method: str, halt: Halt, **arguments: Any) -> Any:
        try:
            return self._child.call(method, halt, **arguments)
        except Refused as refusal:
            rejection = refusal.rejection
        except Died as death:
            last = death.stderr.rpartition("\n")[2][:300]
            detail = f"the kernel ended its process with {death.how}{f': {last}' if last else ''}"
            rejection = Rejection(Status.CRASH, death.how, detail, death.stderr)
        except Overran:
            rejection = timeout(self._limit_s)
        # A wrong kernel may have damaged more than the oracle saw.
        self.close()
        raise Refused(rejection)
