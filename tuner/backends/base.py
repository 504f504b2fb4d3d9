"""What a backend provides: a compiler and a runtime, each of which lives in a child process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tuner.config import Config
from tuner.trial import Rejection

if TYPE_CHECKING:  # Builders never import numpy: they would start five times slower.
    import numpy as np
    from numpy.typing import NDArray

    from tuner.measure.problem import Argument


@dataclass(frozen=True)
class Device:
    """`selector` is what `--device` takes; `name` is the model, as results carry it."""

    selector: str
    name: str
    backend: str
    cores: list[int]
    cache_bytes: int
    memory_bytes: int


@dataclass(frozen=True)
class Source:
    """One backend's kernel of a task, unpacked in `folder`."""

    folder: str
    path: str
    entry: str
    flags: list[str] | None
    system_headers: list[str]
    argument_types: list[str | None]
    """The type of each scalar, and None for each array."""


@dataclass(frozen=True)
class Toolchain:
    """`digest` changes whenever this box might build or run the same source differently."""

    description: str
    digest: str
    limits: dict[str, int]


@dataclass(frozen=True)
class Binary:
    """`code` is equal for two binaries only if their machine code is."""

    path: str
    code: str
    statistics: dict[str, int]


@dataclass(frozen=True)
class Sample:
    """One batch of launches. `cpu_s` is None where the kernel does not run on the host."""

    seconds: float
    launches: int
    cpu_s: float | None = None

    @property
    def per_launch_s(self) -> float:
        return self.seconds / self.launches


class Refused(Exception):
    """Raised by a compiler or a runtime when the config is at fault."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection.detail)
        self.rejection = rejection


class Compiler(Protocol):
    def set_up(self, scratch: Path) -> Toolchain:
        """Proves that the toolchain works, and leaves in `scratch` what the runtime needs."""

    def identify(self, config: Config) -> str:
        """Text that is equal for configs that must build alike. Far cheaper than `build`."""

    def build(self, config: Config, folder: Path) -> Binary: ...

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
    def allocate(self, size_bytes: int) -> Memory: ...

    def bind(
        self, binary: str, arguments: "Sequence[Argument]", buffers: Mapping[str, Buffer]
    ) -> Kernel: ...


@dataclass(frozen=True)
class Backend:
    """`compiler` and `runtime` are import paths, as only child processes load them.

    A compiler is made from a `Source`, and a runtime from that and the folder given to `set_up`.
    """

    compiler: str
    runtime: str
    statistics: tuple[str, ...]
