"""Builds a shape's configs in parallel child processes, or takes them from the build cache."""

import json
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
from random import Random
from typing import Any

from tuner.backends.base import PROBLEMS_FILE, Binary, Plans, Toolchain
from tuner.backends.gpu.compiler import Manifest, launch_statistics, worst
from tuner.core.config import Config, digest_of, key_of, label_of
from tuner.core.errors import DeviceError, Halted
from tuner.core.home import home_path
from tuner.core.problem import Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.child import ChildDied, ChildTimeout, Halt
from tuner.measure.build_cache import BuildCache
from tuner.measure.build_key import without_grids
from tuner.measure.limits import build_timeout
from tuner.measure.toolkit import HOST, Toolkit

__all__ = ["BUILD_FAILURES", "HOST", "Build", "Builds", "good_config_failed"]

BUILD_FAILURES = Status.BUILD_ERROR, Status.BUILD_TIMEOUT


@dataclass(frozen=True)
class Build:
    result: Binary | Rejection
    seconds: float


class Builds:
    """One shape's builds. No compiler runs after a method returns, so none overlaps a timing.

    `plans` returns a config's launches, or raises `Refused`. A failed build is kept only here.
    `problems` likewise returns its arguments, if those depend on the config.
    """

    def __init__(
        self,
        toolkit: Toolkit,
        plans: Callable[[Config], Plans],
        problems: Callable[[Config], list[Problem]] | None,
        scratch: Path,
    ) -> None:
        self.width = toolkit.width
        self._toolkit = toolkit
        self._plans = plans
        self._problems = problems
        self._scratch = scratch
        self._cache = BuildCache(home_path() / "builds") if toolkit.backend.shares_builds else None
        self._lock = threading.Lock()
        self._programs: dict[str, Future[Binary | Rejection]] = {}
        self._builds: OrderedDict[str, Build] = OrderedDict()

    def set_up(self, halt: Halt) -> Toolchain:
        """Raises `DeviceError` if the compiler no longer works."""
        return self._toolkit.identify(halt)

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

        missing = [key for key in wanted if key not in self._builds]
        if self._cache:  # Twins that want the same configs then share the work, instead of waiting.
            Random(str(self._toolkit.device.cores)).shuffle(missing)
        try:
            with ThreadPoolExecutor(self.width) as pool:
                list(pool.map(build, missing))
            for key in wanted:
                self._builds.move_to_end(key)
        finally:
            self._trim()

    def rebuild(self, config: Config, halt: Halt) -> Rejection | None:
        """Builds without the cache, to check that the compiler still works."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            try:
                self._compile(config, self._plans(config), Path(folder), halt)
            except Refused as refusal:
                return refusal.rejection
        return None

    def _build(self, config: Config, halt: Halt) -> Build:
        started, limits = time.monotonic(), self._toolkit.toolchain.limits
        try:
            known = launch_statistics(plans := self._plans(config), limits)
            # A block that is too large could never be launched, and crashes some compilers.
            if any(value > limits.get(name, value) for name, value in known.items()):
                return Build(Binary("", "", known), time.monotonic() - started)
            text = self.identify(config, halt)
            own = [config] if self._problems else []
        except Refused as refusal:
            return Build(refusal.rejection, time.monotonic() - started)
        mine: Future[Binary | Rejection] = Future()
        with self._lock:
            program = self._programs.setdefault(digest_of(text, _plain(plans), *own), mine)
        if program is mine:
            try:
                mine.set_result(self._program(config, text, plans, halt))
            except BaseException as error:
                mine.set_exception(error)
        seconds = time.monotonic() - started
        if isinstance(result := program.result(), Binary):
            self._toolkit.built.add(key_of(config))
        return Build(result, seconds)

    def identify(self, config: Config, halt: Halt) -> str:
        """Equal for configs that build alike. The cache has it too, to spare the preprocessor."""
        key = digest_of(self._toolkit.inputs, config)
        if self._cache and (known := self._cache.load_text(key)):
            return known
        with self._failures_as_rejections():
            text = digest_of(self._call("forward", halt, step="identify", arguments=[config]))
        if self._cache and self._toolkit.is_unchanged():
            self._cache.store_text(key, text)
        return text

    def _program(self, config: Config, text: str, plans: Plans, halt: Halt) -> Binary | Rejection:
        folder = Path(tempfile.mkdtemp(prefix="build-", dir=self._scratch))
        try:
            if self._cache:
                shared = self._cached(self._cache, config, text, without_grids(plans), folder, halt)
                built = _with_plans(shared, plans)
                arguments = self._save_problems(config, folder)
            else:
                arguments = self._save_problems(config, folder)  # Its compiler may read them.
                built = self._compile(config, plans, folder, halt)
            if arguments:
                built = replace(built, code=digest_of(built.code, arguments))
            return replace(
                built, statistics=worst([launch_statistics(plans, {}), built.statistics])
            )
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, Refused):
                return error.rejection
            raise

    def _save_problems(self, config: Config, folder: Path) -> str:
        """Returns what tells this config's arguments from another's."""
        if self._problems is None:
            return ""
        problems = self._problems(config)
        (folder / PROBLEMS_FILE).write_text(json.dumps(list(map(asdict, problems))))
        return repr(replace(problems[0], knobs={}))

    def _cached(
        self, cache: BuildCache, config: Config, text: str, plans: Plans, folder: Path, halt: Halt
    ) -> Binary:
        key = digest_of(self._toolkit.inputs, text, _plain(plans))
        with cache.building(key, self._toolkit.limit_s, halt):
            if (binary := cache.load(key, folder)) is None:
                binary = self._compile(config, plans, folder, halt)
                # A header that was edited meanwhile is not the one that the key stands for.
                if self._toolkit.is_unchanged():
                    cache.store(key, binary)
        return binary

    def _compile(self, config: Config, plans: Plans, folder: Path, halt: Halt) -> Binary:
        with self._failures_as_rejections():
            fields = self._call("build", halt, config=config, folder=str(folder), plans=plans)
        return Binary(**fields)

    @contextmanager
    def _failures_as_rejections(self) -> Iterator[None]:
        try:
            yield
        except ChildTimeout:
            raise Refused(build_timeout(self._toolkit.limit_s)) from None
        except ChildDied as death:
            detail = f"the builder ended with {death.how}"
            raise Refused(Rejection(Status.BUILD_ERROR, detail, detail, death.stderr)) from None

    def _call(self, method: str, halt: Halt, **arguments: Any) -> Any:
        return self._toolkit.call(method, halt, self._toolkit.limit_s, **arguments)

    def _trim(self) -> None:
        while len(self._builds) > self._toolkit.backend.kept_builds:
            self._builds.popitem(last=False)
        used = {id(build.result) for build in self._builds.values()}
        for identity, program in list(self._programs.items()):
            result = None if program.exception() else program.result()
            if id(result) not in used:
                del self._programs[identity]
                if isinstance(result, Binary):
                    shutil.rmtree(Path(result.path).parent, ignore_errors=True)


def _plain(plans: Plans) -> list[list[dict[str, Any]]]:
    return [list(map(asdict, plan)) for plan in plans]


def _with_plans(binary: Binary, plans: Plans) -> Binary:
    """Gives this shape's launches to its own copy of a binary that was built without grids."""
    if not (file := Path(f"{binary.path}.json")).exists():  # C has no launches.
        return binary
    manifest = replace(Manifest.of(binary.path), plans=plans)
    file.write_text(key_of(asdict(manifest)))
    return replace(binary, code=digest_of(binary.code, _plain(plans)[0]))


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
