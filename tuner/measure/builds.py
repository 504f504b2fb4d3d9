"""Builds configs in parallel child processes, each distinct program once, and caches them."""

import shutil
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from queue import LifoQueue
from typing import Any

from tuner.backends.base import Binary, Plans, Source, Toolchain
from tuner.backends.gpu.compiler import launch_statistics, worst
from tuner.core.backends import Backend
from tuner.core.config import Config, digest_of, key_of, label_of
from tuner.core.errors import DeviceError, Halted
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.child import Child, ChildDied, ChildTimeout, Halt

HOST = "tuner.measure.host:BackendHost"
SET_UP_LIMIT_S = 120
BUILD_FAILURES = Status.BUILD_ERROR, Status.BUILD_TIMEOUT


@dataclass(frozen=True)
class Build:
    result: Binary | Rejection
    seconds: float


class Builds:
    """A cache of builds. No compiler runs after a method returns, so none overlaps a timing.

    `plans` returns a config's launches, or raises `Refused`.
    """

    def __init__(
        self,
        backend: Backend,
        source: Source,
        plans: Callable[[Config], Plans],
        limit_s: float,
        cores: list[int],
        scratch: Path,
    ) -> None:
        self.width = min(len(cores), backend.max_builders)
        self._kept = backend.kept_builds
        self._plans = plans
        self._device_limits: dict[str, int] = {}
        self._limit_s = limit_s
        self._scratch = scratch
        options = {"part": backend.compiler, "source": source}
        self._children = [Child(HOST, cores, scratch, **options) for _ in range(self.width)]
        self._idle: LifoQueue[Child] = LifoQueue()
        for child in self._children:
            self._idle.put(child)
        self._lock = threading.Lock()
        self._programs: dict[str, Future[Binary | Rejection]] = {}
        self._builds: OrderedDict[str, Build] = OrderedDict()

    def set_up(self, halt: Halt) -> Toolchain:
        try:
            toolchain = Toolchain(**self._call("set_up", halt, scratch=str(self._scratch)))
        except (ChildDied, ChildTimeout) as error:
            how = f"ends with {error.how}" if isinstance(error, ChildDied) else "hangs"
            raise DeviceError(f"the compiler {how} on a plain file. Repair it.") from None
        self._device_limits = toolchain.limits
        return toolchain

    def command(self, config: Config, halt: Halt) -> list[str]:
        return list(self._call("forward", halt, step="command", arguments=[config]))

    def get(self, config: Config, halt: Halt) -> Build:
        self.prepare([config], halt)
        return self._builds[key_of(config)]

    def binary(self, config: Config, halt: Halt) -> Binary:
        """Raises `Refused` if the build failed."""
        if isinstance(result := self.get(config, halt).result, Rejection):
            raise Refused(result)
        return result

    def has(self, config: Config) -> bool:
        return key_of(config) in self._builds

    def prepare(self, configs: Sequence[Config], halt: Halt) -> None:
        """Builds the configs that are not cached. Finished builds are kept if it is halted."""
        wanted = {key_of(config): config for config in configs}

        def build(key: str) -> None:
            if halt():
                raise Halted
            self._builds[key] = self._build(wanted[key], halt)

        try:
            with ThreadPoolExecutor(self.width) as pool:
                list(pool.map(build, [key for key in wanted if key not in self._builds]))
            for key in wanted:
                self._builds.move_to_end(key)
        finally:
            self._trim()

    def rebuild(self, config: Config, halt: Halt) -> Rejection | None:
        """Builds without the cache, to check that the compiler still works."""
        result = self._compile(config, self._plans(config), halt)
        if isinstance(result, Rejection):
            return result
        shutil.rmtree(Path(result.path).parent)
        return None

    def close(self) -> None:
        for child in self._children:
            child.close()

    def _build(self, config: Config, halt: Halt) -> Build:
        started = time.monotonic()
        try:
            known = launch_statistics(plans := self._plans(config), self._device_limits)
            # A block that is too large could never be launched, and crashes some compilers.
            if any(value > self._device_limits.get(name, value) for name, value in known.items()):
                return Build(Binary("", "", known), time.monotonic() - started)
            with self._failures_as_rejections():
                text = self._call("forward", halt, step="identify", arguments=[config])
        except Refused as refusal:
            return Build(refusal.rejection, time.monotonic() - started)
        identity = digest_of(text, [list(map(asdict, plan)) for plan in plans])
        mine: Future[Binary | Rejection] = Future()
        with self._lock:
            program = self._programs.setdefault(identity, mine)
        if program is mine:
            try:
                mine.set_result(self._compile(config, plans, halt))
            except BaseException as error:
                mine.set_exception(error)
        seconds = time.monotonic() - started
        return Build(program.result(), seconds)

    def _compile(self, config: Config, plans: Plans, halt: Halt) -> Binary | Rejection:
        folder = tempfile.mkdtemp(prefix="build-", dir=self._scratch)
        try:
            with self._failures_as_rejections():
                fields = self._call("build", halt, config=config, folder=folder, plans=plans)
            built = Binary(**fields)
            return replace(
                built, statistics=worst([launch_statistics(plans, {}), built.statistics])
            )
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, Refused):
                return error.rejection
            raise

    @contextmanager
    def _failures_as_rejections(self) -> Iterator[None]:
        try:
            yield
        except ChildTimeout:
            cause, bound = "over the build limit", self._limit_s
            detail = f"the build took over {bound:g} s. Raise limits.build to try it again."
            rejection = Rejection(Status.BUILD_TIMEOUT, cause, detail, limit="build", bound=bound)
            raise Refused(rejection) from None
        except ChildDied as death:
            detail = f"the builder ended with {death.how}"
            raise Refused(Rejection(Status.BUILD_ERROR, detail, detail, death.stderr)) from None

    def _call(self, method: str, halt: Halt, **arguments: Any) -> Any:
        child = self._idle.get()
        try:
            limit_s = SET_UP_LIMIT_S if method == "set_up" else self._limit_s
            return child.call(method, halt, limit_s, **arguments)
        finally:
            self._idle.put(child)

    def _trim(self) -> None:
        while len(self._builds) > self._kept:
            self._builds.popitem(last=False)
        used = {id(build.result) for build in self._builds.values()}
        for identity, program in list(self._programs.items()):
            result = None if program.exception() else program.result()
            if id(result) not in used:
                del self._programs[identity]
                if isinstance(result, Binary):
                    shutil.rmtree(Path(result.path).parent, ignore_errors=True)


def good_config_failed(config: Config, rejection: Rejection) -> DeviceError:
    """The error for a config that worked before and now fails."""
    part = "toolchain" if rejection.status in BUILD_FAILURES else "device"
    message = (
        f"{label_of(config)} worked before and now fails ({rejection.detail}), so the {part} is at "
        f"fault and no config was rejected. Repair the {part} and run again."
    )
    if rejection.status is Status.WRONG:
        message += " Or, if its rounding varies, raise its tolerance."
    return DeviceError(message)
