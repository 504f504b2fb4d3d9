"""What a backend provides: a compiler and a runtime, each of which lives in a child process."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tuner.core.config import Config
from tuner.core.errors import DeviceError
from tuner.core.trial import Rejection

if TYPE_CHECKING:  # Builders never import numpy: they would start five times slower.
    import numpy as np
    from numpy.typing import NDArray

    from tuner.core.problem import Argument

CPU = "cpu"


@dataclass(frozen=True)
class Device:
    """A physical device, as one backend reaches it.

    `selector` is what `--device` takes, and `name` is the model, as results carry it. `ids` name
    the hardware that it takes up, alike for every backend: cores, or a GPU's PCI address. `vendor`
    is `CPU` also for a GPU that is made of software. Child processes run on `cores`.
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
        """The cores in use, or a GPU's compute units: models of one name differ in that."""
        return len(self.cores) if self.on_host else self.units


@dataclass(frozen=True)
class Source:
    """One backend's kernel of a task, unpacked in `folder`, for the device `index` or `arch`."""

    folder: str
    path: str
    entry: str
    flags: list[str] | None
    system_headers: list[str]
    argument_types: list[str | None]
    """The type of each scalar, and None for each array."""
    files: list[str] = field(default_factory=list)
    openmp: bool = False
    index: int = 0
    arch: str = ""
    commands: dict[str, list[str]] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """What the commands are told beside the config."""


@dataclass(frozen=True)
class Launch:
    """`grid` counts blocks. `shared_bytes` comes on top of what the kernel declares."""

    entry: str
    grid: list[int]
    block: list[int]
    shared_bytes: int = 0

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid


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

    `unfit` says why the device could not launch it, if the compiler knows that.
    """

    path: str
    code: str
    statistics: dict[str, int]
    unfit: str = ""


@dataclass(frozen=True)
class Sample:
    """One batch of launches. `cpu_s` is None where the kernel does not run on the host.

    `cost` and `figures` are set where the clock's reading is not what is minimised. `wall_s`
    includes the gaps between a GPU's launches. `note` says if the device's clock was corrected.
    """

    seconds: float
    launches: int
    cpu_s: float | None = None
    cost: float | None = None
    figures: dict[str, float] | None = None
    wall_s: float | None = None
    note: str = ""

    @property
    def elapsed_s(self) -> float:
        return self.seconds if self.wall_s is None else self.wall_s

    @property
    def score(self) -> float:
        return self.per_launch_s if self.cost is None else self.cost

    @property
    def per_launch_s(self) -> float:
        return self.seconds / self.launches


class Refused(Exception):
    """Raised by a compiler or a runtime when the config is at fault."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection.detail)
        self.rejection = rejection


class NoDevice(DeviceError):
    """A backend has no driver or no device here. Any other failure of a survey is a fault."""


class Compiler(Protocol):
    def set_up(self, scratch: Path) -> Toolchain:
        """Proves that the toolchain works, and leaves in `scratch` what the runtime needs."""

    def identify(self, config: Config) -> str:
        """Text that is equal for configs that must build alike. Far cheaper than `build`."""

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary: ...

    def command(self, config: Config) -> list[str]:
        """The command by which a person builds this config, from the task's folder."""


class Memory(Protocol):
    def write(self, offset: int, data: "NDArray[np.uint8]") -> None: ...

    def read(self, offset: int, size: int) -> "NDArray[np.uint8]": ...


@dataclass(frozen=True)
class Buffer:
    """Where an array lies: copy `i` of it starts at `offset + i * stride`."""

    memory: Memory
    offset: int
    stride: int


class Kernel(Protocol):
    def __call__(self, first: int, launches: int, copies: int) -> Sample:
        """Launches on the copies from `first` on, going round, and waits once at the end."""


class Runtime(Protocol):
    alignment_bytes: int

    def allocate(self, size_bytes: int) -> Memory: ...

    def bind(
        self,
        binary: str,
        problem: int,
        arguments: "Sequence[Argument]",
        buffers: Mapping[str, Buffer],
    ) -> Kernel:
        """`problem` is a place in the plans that the binary was built with."""


@dataclass(frozen=True)
class Backend:
    """`compiler`, `runtime` and `survey` are import paths, as only child processes load them.

    A compiler is made from a `Source`, and a runtime from that and the folder given to `set_up`.
    A GPU backend's `survey` lists its devices. It needs the Python `module`, from the extra of its
    name, and the `driver`. Builders that each open the device are few.
    """

    compiler: str
    runtime: str
    statistics: tuple[str, ...] = ()
    survey: str = ""
    module: str = ""
    driver: str = ""
    max_builders: int = 16
    kept_builds: int = 128
    builds_at_launch: bool = False
    """Whether the driver may compile as it loads or first launches, which takes a build's time."""
