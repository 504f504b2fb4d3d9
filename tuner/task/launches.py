"""The launches that make one call of a GPU kernel, worked out from its table."""

import math
from collections.abc import Sequence

from tuner.backends.base import Launch, Refused
from tuner.core.config import Config, Shape, label_of
from tuner.core.trial import Rejection, Status
from tuner.space.expression import Expression, Scope, Undefined
from tuner.task.spec import LaunchSpec
from tuner.task.task import Task

MAX_EXTENT = 2**62


def launch_specs(task: Task, backend: str) -> list[tuple[str, LaunchSpec]]:
    """Each with its place in the task's file."""
    kernel, place = task.spec.kernel[backend], f"{task.place}: kernel.{backend}"
    if not (kernel.grid and kernel.block):
        return []
    own = {"grid": kernel.grid, "block": kernel.block, "shared": kernel.shared}
    first = LaunchSpec.model_validate(own | {"entry": task.entry(backend)})
    return [(place, first), *((f"{place}.then[{at}]", each) for at, each in enumerate(kernel.then))]


class Launches:
    def __init__(self, task: Task, backend: str) -> None:
        names = [*task.knobs(backend), *task.variables]
        self._sizes = task.sizes
        self._steps = [_Step(spec, names, place) for place, spec in launch_specs(task, backend)]

    def at(self, config: Config, shape: Shape) -> list[Launch]:
        """Raises `Refused` if the config gives a size that cannot be."""
        scope = {**self._sizes(shape), **config}
        steps = (step for step in self._steps if step.when is None or step.when.holds(scope))
        try:
            return [step.launch(scope) for step in steps]
        except _BadSize as flaw:
            detail = f"at {label_of(shape)}: {flaw}. Mend it, or add a rule."
            raise Refused(Rejection(Status.STATIC_REJECT, "no such launch", detail)) from None


class _BadSize(Exception):
    pass


class _Step:
    def __init__(self, spec: LaunchSpec, names: Sequence[str], place: str) -> None:
        self._entry = spec.entry
        self._grid = [Expression(text, names, f"{place}.grid") for text in spec.grid]
        self._block = [Expression(text, names, f"{place}.block") for text in spec.block]
        self._shared = Expression(spec.shared or "0", names, f"{place}.shared")
        self.when = None if spec.when is None else Expression(spec.when, names, f"{place}.when")

    def launch(self, scope: Scope) -> Launch:
        grid = [_size("grid", each, scope, 0) for each in self._grid]
        block = [_size("block", each, scope, 1) for each in self._block]
        if math.prod(block) > MAX_EXTENT:
            raise _BadSize(f"a block of {block} is too large")
        shared = _size("shared", self._shared, scope, 0)
        return Launch(self._entry, [*grid, 1, 1][:3], [*block, 1, 1][:3], shared)


def _size(key: str, expression: Expression, scope: Scope, least: int) -> int:
    what = f"{key}: {expression.text!r}"
    try:
        value = expression(scope)
    except Undefined:
        raise _BadSize(f"{what} has no value") from None
    except KeyError as name:
        raise _BadSize(f"{what} names {name}, which is not active") from None
    if isinstance(value, str) or not least <= value <= MAX_EXTENT or value % 1:
        raise _BadSize(f"{what} is {value!r}, and should be a whole number from {least} up")
    return int(value)
