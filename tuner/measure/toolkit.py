"""What all shapes of a task share on a device: its files, its toolchain and its builders."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from queue import LifoQueue
from typing import Any

from tuner.backends.base import Device, Source, Toolchain
from tuner.backends.python.packages import to_preload
from tuner.backends.toolchain import stat_digest
from tuner.core.backends import PYTHON, backends
from tuner.core.config import Shape, key_of
from tuner.core.errors import DeviceError, InputError
from tuner.core.problem import LOCAL, Argument
from tuner.isolate.child import Child, ChildDied, ChildTimeout, Halt
from tuner.isolate.forks import ForkServer
from tuner.measure.build_key import inputs_digest
from tuner.measure.case_files import CaseFiles
from tuner.task.files import unpack
from tuner.task.kernel_table import KernelSpec
from tuner.task.spec import ArgSpec
from tuner.task.task import Task

HOST = "tuner.measure.host:BackendHost"
SET_UP_LIMIT_S = 120
# An edited header or compiler is noticed at once. This is for a `CC` script that picks another.
TRUST_S = 60
MAX_TOOLKITS = 16


class Toolkit:
    """Its folder and processes last until everyone who holds it has called `release`.

    `runtime_folder` has what the compiler's set-up wrote. `inputs` digests all that a binary
    depends on besides its config and launches. `built` has the keys of the configs built so far.
    """

    def __init__(
        self,
        task: Task,
        shape: Shape,
        device: Device,
        parent: Path | None,
        forks: ForkServer,
        halt: Halt,
    ) -> None:
        self.backend, self.limit_s = backends()[device.backend], task.spec.limits.build
        self.width = min(len(device.cores), self.backend.max_builders)
        self.built: set[str] = set()
        self.forks = forks
        self._files, self.device = task.files, device
        self._holders = 1
        self.scratch = Path(tempfile.mkdtemp(prefix="fleet-", dir=parent)).absolute()
        self.folder, self.runtime_folder = self.scratch / "task", self.scratch / "runtime"
        self._children: list[Child] = []
        self._idle: LifoQueue[Child] = LifoQueue()
        with ExitStack() as on_failure:
            on_failure.callback(self.release)
            self.folder.mkdir()
            self.runtime_folder.mkdir()
            unpack(task.files_at(shape), self.folder)
            self._source = source = source_of(task, shape, device, self.folder)
            options = {"part": self.backend.compiler, "source": source}
            for _ in range(self.width):
                self._children.append(Child(HOST, device.cores, self.scratch, forks, **options))
                self._idle.put(self._children[-1])
            self.toolchain = self._set_up(self.runtime_folder, halt)
            self._outside: list[str] = []
            if self.backend.shares_builds:
                self._outside = self._identifying("forward", halt, step="files", arguments=[])
            self._stamp = stat_digest(self._outside)
            self.inputs = inputs_digest(task, source, device, self.toolchain, self._stamp)
            on_failure.pop_all()

    def hold(self) -> "Toolkit":
        self._holders += 1
        return self

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.stop_processes()
            shutil.rmtree(self.scratch, ignore_errors=True)

    def stop_processes(self) -> None:
        for child in self._children:
            child.close()

    def serves(self, task: Task, shape: Shape, device: Device, halt: Halt) -> bool:
        """Whether a new toolkit for these would be the same as this one."""
        source, own = source_of(task, shape, device, self.folder), self._source
        return (
            (task.files, device, task.spec.limits.build) == (self._files, self.device, self.limit_s)
            and replace(source, variables=own.variables, problems=own.problems) == own
            and self.is_unchanged()
            and (time.monotonic() < self._trusted_until or self.identify(halt) == self.toolchain)
        )

    def is_unchanged(self) -> bool:
        """Whether the compiler, headers and libraries outside the task are as they were."""
        return stat_digest(self._outside) == self._stamp

    def identify(self, halt: Halt) -> Toolchain:
        """Sets the compiler up again. Raises `DeviceError` if it no longer works."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            return self._set_up(Path(folder), halt)

    def call(self, method: str, halt: Halt, limit_s: float, /, **arguments: Any) -> Any:
        """Calls a `BackendHost` in an idle builder. Several threads may do so at once."""
        child = self._idle.get()
        try:
            return child.call(method, halt, limit_s, **arguments)
        finally:
            self._idle.put(child)

    def _set_up(self, folder: Path, halt: Halt) -> Toolchain:
        toolchain = Toolchain(**self._identifying("set_up", halt, scratch=str(folder)))
        self._trusted_until = time.monotonic() + TRUST_S
        return toolchain

    def _identifying(self, method: str, halt: Halt, **arguments: Any) -> Any:
        try:
            return self.call(method, halt, SET_UP_LIMIT_S, **arguments)
        except (ChildDied, ChildTimeout) as error:
            how = f"ends with {error.how}" if isinstance(error, ChildDied) else "hangs"
            if self.device.backend == PYTHON:
                raise InputError(
                    f"importing {self._source.path} {how}. Keep what runs a program under: "
                    "if __name__ == '__main__':"
                ) from None
            raise DeviceError(f"the compiler {how} on a plain file. Repair it.") from None


class Toolkits:
    """The toolkits of the tasks that a device worked on last, and their fork servers.

    Python kernels have servers of their own, so that torch's libraries never meet a C kernel's.
    """

    def __init__(self, parent: Path | None) -> None:
        self._parent = parent
        self._forks: dict[tuple[str, ...], ForkServer] = {}
        self.cases = CaseFiles()
        self._kept: dict[str, Toolkit] = {}
        self._latest: dict[str, str] = {}

    def take(self, task: Task, shape: Shape, device: Device, halt: Halt) -> Toolkit:
        """A toolkit that the caller must release."""
        # Shapes of other element types have other binaries, and so a toolkit of their own.
        name = key_of([task.name, *task.types(shape).values()])
        self._latest[task.name] = name
        if not (kept := self._kept.get(name)) or not kept.serves(task, shape, device, halt):
            packages = to_preload(task.spec.kernel[device.backend].packages(task), device)
            forks = self._forks.setdefault(packages, ForkServer(packages))
            kept = Toolkit(task, shape, device, self._parent, forks, halt)
            if not kept.backend.shares_builds:
                return kept
            self._drop(name)
        self._kept.pop(name, None)
        self._kept[name] = kept
        if len(self._kept) > MAX_TOOLKITS:
            self._drop(next(iter(self._kept)))
        return kept.hold()

    def of(self, task_name: str) -> Toolkit | None:
        return self._kept.get(self._latest.get(task_name, ""))

    def stop_processes(self) -> None:
        """Stop the workspaces' own processes first."""
        for toolkit in self._kept.values():
            toolkit.stop_processes()
        for server in self._forks.values():
            server.close()

    def close(self) -> None:
        for name in list(self._kept):
            self._drop(name)
        self.stop_processes()

    def _drop(self, name: str) -> None:
        if toolkit := self._kept.pop(name, None):
            toolkit.release()


def source_of(task: Task, shape: Shape, device: Device, folder: Path) -> Source:
    backend = device.backend
    kernel, sources = task.spec.kernel[backend], task.sources(backend)
    problems = task.first_problems(backend, shape)
    pairs = zip(task.spec.args, problems[0].arguments, strict=False)
    args = [_plain_arg(index, *pair) for index, pair in enumerate(pairs)]
    passed = [arg for arg in args if not arg["symbol"]]
    return Source(
        folder=str(folder),
        table=kernel.model_dump(exclude=set(KernelSpec.model_fields)),
        files=sources.paths,
        system_headers=sources.system_headers,
        argument_types=[None if arg["is_array"] else arg["type"] for arg in passed],
        index=device.index,
        arch=device.arch,
        args=passed,
        globals=[arg for arg in args if arg["symbol"]],
        types=task.types(shape),
        problems=list(map(asdict, problems)),
        variables=dict.fromkeys(task.knobs(backend), "")
        | {name: str(size) for name, size in task.sizes(shape).items()}
        | {"FLEET_DEVICE": device.selector},
    )


def _plain_members(struct: Argument, above: tuple[Argument, ...] = ()) -> Iterator[dict[str, Any]]:
    """Nested ones too. A `path` has each name and number of axes. An `offset` is in its struct."""
    for each in struct.members or []:
        path = [[step.name, len(step.extents or [])] for step in (*above, each)]
        size = each.size_bytes or each.item_bytes
        yield {"path": path, "type": each.type, "offset": each.offset, "size_bytes": size}
        yield from _plain_members(each, (*above, each))


def _plain_arg(index: int, arg: ArgSpec, made: Argument) -> dict[str, Any]:
    """What holds for every config, and every shape of the same element types."""
    return {
        "index": index,
        "symbol": arg.symbol,
        "item_bytes": made.item_bytes,
        "numbers": [part.type for part in made.parts()],
        "members": list(_plain_members(made)),
        "is_local": arg.role == LOCAL,
        "name": arg.name,
        "type": made.type,
        "is_array": arg.shape is not None,
        "is_scratch": arg.role == "scratch",
        "is_null": arg.value == "0" and made.type in ("int64", "uint64"),
    }
