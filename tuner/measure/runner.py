"""The parent's side of the worker process."""

from typing import Any

from tuner.backends.base import Binary, Sample
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.child import Child, ChildDied, ChildTimeout, Halt
from tuner.measure.limits import (
    BUILD,
    FIRST_LAUNCH,
    FUNCTION,
    build_timeout,
    first_launch_timeout,
    function_timeout,
    timeout,
)
from tuner.measure.timing import KnownTimes, Window
from tuner.task.spec import LimitsSpec

# A worker never unloads a binary, so this bounds its memory, including what kernels leak.
BINARIES_PER_WORKER = 64
# Nor does it free an array. Those that knobs size may add up to this many times one config's.
ARRAYS_PER_WORKER = 2


class Runner:
    """Calls the worker process. A kernel that crashes or hangs it raises `Refused`."""

    def __init__(self, child: Child, limits: LimitsSpec) -> None:
        self._child = child
        self._limits = limits
        self._loaded: set[str] = set()
        self._array_bytes: dict[tuple[str, str], int] = {}
        self._largest_bytes = 0

    def will_hold(self, problem: Problem) -> None:
        self._array_bytes |= {problem.identity_of(a): a.size_bytes for a in problem.arrays}
        self._largest_bytes = max(self._largest_bytes, problem.size_bytes)

    def check(self, binary: Binary, problem: int, call: int, halt: Halt) -> Sample:
        self._loaded.add(binary.path)
        return Sample(**self._call("check", halt, binary=binary.path, problem=problem, call=call))

    def check_ends(self, binary: Binary, problem: int, unaligned: list[str], halt: Halt) -> None:
        self._call("check_ends", halt, binary=binary.path, problem=problem, unaligned=unaligned)

    def adopt(self, binary: Binary, problem: int, halt: Halt, **arguments: Any) -> Any:
        return self._call("adopt", halt, binary=binary.path, problem=problem, **arguments)

    def prove(self, binary: Binary, problem: int, halt: Halt, **arguments: Any) -> Any:
        return self._call("prove", halt, binary=binary.path, problem=problem, **arguments)

    def find_roles(self, binary: Binary, halt: Halt) -> list[Argument]:
        """For a child that hosts a `RoleFinder` in place of a worker."""
        return [Argument.from_plain(each) for each in self._call("find", halt, binary=binary.path)]

    def window(
        self, binary: str, queued: bool, sentinel: str | None, known: KnownTimes | None, halt: Halt
    ) -> tuple[Window, list[float]]:
        """Times a binary. Also returns the seconds that its threads ran, and waited for a core."""
        arguments = {"binary": binary, "queued": queued, "sentinel": sentinel, "known": known}
        done = self._call("window", halt, **arguments)
        return Window(**done["window"]), done["usage"]

    def sample(self, binary: Binary, launches: int, halt: Halt) -> Sample:
        return Sample(**self._call("sample", halt, binary=binary.path, launches=launches))

    def replace_if_full(self) -> None:
        is_large = sum(self._array_bytes.values()) > ARRAYS_PER_WORKER * self._largest_bytes
        if is_large or len(self._loaded) >= BINARIES_PER_WORKER:
            self.close()

    def close(self) -> None:
        self._child.close()
        self._loaded.clear()
        self._array_bytes.clear()

    def _call(self, method: str, halt: Halt, **arguments: Any) -> Any:
        try:
            return self._child.call(method, halt, None, **arguments)
        except Refused as refusal:
            rejection = refusal.rejection
        except ChildDied as death:
            last = death.last_line[:300]
            detail = f"the kernel ended its process with {death.how}{f': {last}' if last else ''}"
            rejection = Rejection(Status.CRASH, death.how, detail, death.stderr)
        except ChildTimeout as error:
            build_s, run_s = self._limits.build, self._limits.run
            named = {
                BUILD: build_timeout(build_s),
                FIRST_LAUNCH: first_launch_timeout(build_s + run_s),
                FUNCTION: function_timeout(build_s + run_s),
            }
            rejection = named.get(error.limit) or timeout(run_s)
        # A wrong kernel may have damaged more than the check saw.
        self.close()
        raise Refused(rejection)
