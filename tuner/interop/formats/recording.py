"""A space that was measured on some device earlier."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.config import Config, Shape, Value
from tuner.core.trial import Rejection


@dataclass(frozen=True, slots=True)
class Measurement:
    """It has a time or a rejection. `runs_ms` are the single launches, where the file has them."""

    config: Config
    time_ms: float | None
    rejection: Rejection | None
    runs_ms: Sequence[float]
    rung_costs_s: dict[str, float]


@dataclass(frozen=True)
class Recording:
    """`kernel` is empty and `problem_size` is too, where the file does not say.

    `digest` stands for the file's content. Unless it `names_device`, `device` is the file's name.
    """

    path: str
    digest: str
    device: str
    kernel: str
    problem_size: list[Value]
    knobs: dict[str, list[Value]]
    measurements: list[Measurement]
    names_device: bool = True
    named_shape: Shape | None = None

    @property
    def shape(self) -> Shape:
        if self.named_shape is not None:
            return self.named_shape
        return {
            axis + "_size" * (axis in self.knobs): size
            for axis, size in zip("XYZ", self.problem_size, strict=False)
            if type(size) is int and size >= 0
        }
