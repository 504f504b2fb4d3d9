"""What a backend provides: a compiler, and a runtime or a program. Each runs in a child process."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from tuner.core.backends import CPU
from tuner.core.config import Config, Shape
from tuner.core.errors import DeviceError
from tuner.core.problem import Argument, Launch, Problem

if TYPE_CHECKING:  # Builders never import numpy: they would start five times slower.
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Device:
    """A physical device, as one backend reaches it.

    `selector` is what `--device` takes, and `name` is the model that results are stored under.
    `ids` identify the hardware that it occupies, the same for every backend: cores, or a GPU's PCI
    address. `vendor` is `CPU` for a software GPU too. Child processes run on `cores`.
    """

    selector: str
    name: str
    backend: str
    cores: list[int]
    cache_bytes: int
    memory_bytes: int
    ids: list[str] = field(default_factory=list)
    vendor: str = CPU
    index: int = 0
    arch: str = ""
    units: int = 0
    uuid: str = ""
    driver: str = ""
    integrated: bool = False

    @property
    def on_host(self) -> bool:
        return self.vendor == CPU

    @property
    def software(self) -> bool:
        return self.on_host and not self.selector.startswith(CPU)

    @property
    def size(self) -> int:
        """The cores in use, or a GPU's compute units: one model name can have several sizes."""
        return len(self.cores) if self.on_host else self.units


@dataclass(frozen=True)
class Source:
    """What a backend's child processes know about a task, whose files are in `folder`.

    `table` has the keys of the backend's own table. `files` are those that it uses, and
    `argument_types` has the type of each scalar and None for each array. `variables` has the
    tuned shape, `FLEET_DEVICE`, and an empty value for each knob. `args` has each argument's
    `name`, `type`, `is_array`, `is_scratch` and `is_null`, for `check_arguments`. For a Python
    kernel, `system_headers` are the packages that it imports. `problems` has a plain `Problem` for
    the tuned shape and each check shape.

    Arguments that fill a `symbol` are in `globals`, and not in `args` or `argument_types`. `types`
    has the shape variables that are element types.
    """

    folder: str
    table: dict[str, Any]
    files: list[str]
    system_headers: list[str]
    argument_types: list[str | None]
    variables: dict[str, str]
    index: int = 0
    arch: str = ""
    args: list[dict[str, Any]] = field(default_factory=list)
    problems: list[dict[str, Any]] = field(default_factory=list)
    globals: list[dict[str, Any]] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return str(self.table["source"])

    @property
    def entry(self) -> str:
        return str(self.table["entry"] or PurePosixPath(self.path).stem)

    @property
    def flags(self) -> list[str] | None:
        return cast("list[str] | None", self.table["flags"])


PROBLEMS_FILE = "problems.json"
"""Beside a binary whose arguments depend on its config, it replaces `Source.problems`."""


def problems_in(folder: Path) -> list[Problem] | None:
    file = folder / PROBLEMS_FILE
    return list(map(Problem.from_plain, json.loads(file.read_bytes()))) if file.exists() else None


Plans = Sequence[Sequence[Launch]]
"""For the tuned shape and then each check shape, the launches that make one call of a kernel."""


def plans_from(plain: Sequence[Sequence[Mapping[str, Any]]]) -> Plans:
    return [[Launch(**launch) for launch in plan] for plan in plain]


@dataclass(frozen=True)
class Toolchain:
    """`digest` changes whenever this box might build or run the same source differently."""

    description: str
    digest: str
    limits: dict[str, int]


@dataclass(frozen=True)
class Binary:
    """`code` is equal for two binaries only if their machine code and launches are.

    `launch_error` says why the device could not launch it, if the compiler knows that.
    """

    path: str
    code: str
    statistics: dict[str, int]
    launch_error: str = ""


@dataclass(frozen=True)
class Sample:
    """One batch of launches. `cpu_s` is None where the kernel does not run on the host.

    `cost` and `figures` are set where the clock's reading is not what is minimised. `wall_s`
    includes any gaps between the launches. `note` says if the device's clock was corrected.
    `waited_s` is the time without a core that has been taken out of `seconds`.
    """

    seconds: float
    launches: int
    cpu_s: float | None = None
    cost: float | None = None
    figures: dict[str, float] | None = None
    wall_s: float | None = None
    note: str = ""
    waited_s: float = 0

    @property
    def elapsed_s(self) -> float:
        return self.seconds + self.waited_s if self.wall_s is None else self.wall_s

    @property
    def score(self) -> float:
        return self.per_launch_s if self.cost is None else self.cost

    @property
    def per_launch_s(self) -> float:
        return self.seconds / self.launches


class NoDevice(DeviceError):
    """A backend has no driver or no device here. Any other failure of a survey is a fault."""


class Compiler(Protocol):
    """Builds configs. It is made from a `Source`."""

    def set_up(self, scratch: Path) -> Toolchain:
        """Checks that the toolchain works, and writes to `scratch` what the runtime needs."""

    def identify(self, config: Config) -> str:
        """Text that is equal for configs that must build alike. Far cheaper than `build`."""

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary: ...

    def command(self, config: Config) -> list[str]:
        """The command that builds this config by hand, from the task's folder."""


class SharedCompiler(Compiler, Protocol):
    """A compiler that reads neither `Source.variables`, `Source.problems` nor a launch's grid.

    A build is plain files in one folder, which work in any other folder too.
    """

    def files(self) -> list[str]:
        """The files outside the task that a build may read, such as the compiler and headers."""


class Memory(Protocol):
    def write(self, offset: int, data: "NDArray[np.uint8]") -> None: ...

    def read(self, offset: int, size: int) -> "NDArray[np.uint8]": ...


@dataclass(frozen=True)
class Buffer:
    """An array's location: copy `i` of it starts at `offset + i * stride`."""

    memory: Memory
    offset: int
    stride: int


Arguments = Sequence[Argument]
Buffers = Mapping[str, Buffer]


class Kernel(Protocol):
    def __call__(self, first: int, launches: int, copies: int) -> Sample:
        """Launches on the copies from `first` on, wrapping around, and waits once at the end."""


class Runtime(Protocol):
    """Launches builds on Fleet's arrays. It is made from a `Source` and `set_up`'s folder."""

    alignment_bytes: int

    def allocate(self, size_bytes: int) -> Memory: ...

    def bind(self, binary: str, problem: int, arguments: Arguments, buffers: Buffers) -> Kernel:
        """`problem` is an index into the plans that the binary was built with."""


@runtime_checkable
class GuardingRuntime(Protocol):
    """A runtime whose memory starts at a page, and that notices an access to a closed page."""

    def guarding(self, arrays: Arguments, buffers: Buffers) -> AbstractContextManager[list[str]]:
        """Closes the pages that hold no part of an array.

        Afterwards the list names the first that was touched, if any, as in "past the end of x".
        """


@runtime_checkable
class CompilingRuntime(Protocol):
    """A runtime that can tell when a launch compiles, so that `limits.build` applies meanwhile."""

    def watch_compiles(self, compiling: Callable[[bool], None]) -> None:
        """From now on it calls `compiling` with true as a compile starts, and false as it ends."""


@dataclass(frozen=True)
class ProgramRun:
    """One run of a build: its wall time, its CPU time, and the figures that it reported."""

    seconds: float
    cpu_s: float
    figures: dict[str, float]


class Program(Protocol):
    """Checks and measures builds by a backend's own means. It is made from a `Source`.

    Both methods raise `Refused` if the config fails. `shape` has every variable.
    """

    def check(self, binary: str, config: Config, shape: Shape) -> None:
        """Called only if the table's oracle is `Oracle.TESTS`."""

    def measure(self, binary: str, config: Config, figure: str | None) -> ProgramRun:
        """Runs at the tuned shape. The result must have `figure`, unless that is None."""


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step
