"""A device's limits as rules, so that what cannot fit it is never proposed, and never built."""

from collections.abc import Iterator, Mapping

from tuner.backends.gpu.compiler import AXES
from tuner.space.expression import Expression
from tuner.task.launches import launch_specs
from tuner.task.task import Task


def limit_rules(task: Task, backend: str, device: Mapping[str, int]) -> list[Expression]:
    rules, names, own = [], [*task.knobs(backend), *task.variables], task.limits(backend)
    for place, statistic, need, when in _needs(task, backend):
        owners = {"the device's": device.get(statistic), "the task's": own.get(statistic)}
        if bounds := [(bound, owner) for owner, bound in owners.items() if bound is not None]:
            bound, owner = min(bounds)
            text = (
                f"({need}) <= {bound}" if when is None else f"not ({when}) or ({need}) <= {bound}"
            )
            reason = f"{statistic} over {owner} limit of {bound}"
            rules.append(Expression(text, names, place, reason))
    return rules


def _needs(task: Task, backend: str) -> Iterator[tuple[str, str, str, str | None]]:
    """The place, a statistic, an expression for the least that it can be, and its condition."""
    for place, launch in launch_specs(task, backend):
        yield place, "threads", " * ".join(f"({each})" for each in launch.block), launch.when
        for key, extents in ("block", launch.block), ("grid", launch.grid):
            for axis, extent in zip(AXES, extents, strict=False):
                yield place, f"{key}_{axis}", extent, launch.when
        if launch.shared:
            yield place, "shared_bytes", launch.shared, launch.when
    for statistic, need in task.spec.kernel[backend].needs.items():
        yield f"{task.place}: kernel.{backend}.needs.{statistic}", statistic, need, None
