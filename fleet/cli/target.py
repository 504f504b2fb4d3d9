"""`fleet check --target`: the static rung alone, for a device that need not be here."""

import logging
from collections.abc import Iterator
from contextlib import closing
from random import Random

from fleet.cli.check import config_for
from fleet.core.text import counted
from fleet.results.tables import Cell, census_table, plain, state, table
from fleet.terminal.options import parse_config
from fleet.terminal.output import INTERRUPTED, print_json, show, stop_on_signals
from tuner.backends.base import Binary, Device
from tuner.backends.targets import target_device
from tuner.core.config import Config, Shape, key_of, label_of, macro_of
from tuner.core.errors import DeviceError, Halted, InputError
from tuner.core.failures import group_failures
from tuner.core.trial import Rejection, Status, Trial
from tuner.isolate.child import Halt
from tuner.measure.workspace import Workspace
from tuner.space.space import Region
from tuner.task.task import Task

BATCH = 16
_COLUMNS = {
    "threads": "Threads",
    "registers": "Regs",
    "spills": "Spills",
    "shared_bytes": "Shared",
    "occupancy": "Occ%",
}

Row = tuple[Config, dict[str, int], Rejection | None]

log = logging.getLogger(__name__)


def run_target(task: Task, arch: str, changes: str | None, most: int, as_json: bool) -> int:
    device, documents, works = target_device(arch), [], True
    for shape in task.spec.shapes:
        try:
            with (
                stop_on_signals() as stop,
                closing(target_workspace(task, shape, device, stop.is_set)) as workspace,
            ):
                if changes is None:
                    configs = _some(task, device, shape, most)
                else:
                    configs = [config_for(task, device, shape, parse_config(changes))]
                log.info(
                    "Building %s with %s.",
                    counted(len(configs), "config"),
                    workspace.toolchain.description,
                )
                rows = list(_rows(workspace, configs, stop.is_set))
        except Halted:
            return INTERRUPTED
        declared = changes is not None or task.baseline(device.backend, shape) is not None
        works &= any(rejection is None for *_, rejection in (rows[:1] if declared else rows))
        about = {
            "task": task.name,
            "shape": shape,
            "device": device.name,
            "backend": device.backend,
        }
        documents += [about | _document(*row) for row in rows]
        if not as_json:
            _show(f"{task.name} {label_of(shape)} for {device.name}", rows)
    if as_json:
        print_json(documents)
    return int(not works)


def target_workspace(task: Task, shape: Shape, device: Device, halt: Halt) -> Workspace:
    if device.backend not in task.spec.kernel:
        raise InputError(
            f"{task.place}: there is no [kernel.{device.backend}], which {device.name} needs. "
            "Add one."
        )
    try:
        return Workspace(task, shape, device, None, halt)
    except DeviceError:  # hiprtc does not refuse a name that it does not know: it dies.
        raise InputError(
            f"--target {device.name}: the compiler fails on a plain kernel for it, so it may not "
            "know that architecture. Check the name, or install a newer compiler."
        ) from None


def _some(task: Task, device: Device, shape: Shape, most: int) -> list[Config]:
    """The baseline first; then all the others, or the same draw of them each time."""
    space, baseline = task.space(device.backend, shape), task.baseline(device.backend, shape)
    chosen = {key_of(baseline): baseline} if baseline else {}
    if space.count_up_to(most + 1) <= most:
        return list((chosen | {key_of(config): config for config in space.first(most)}).values())
    rest, rng = Region(space, lambda config: key_of(config) not in chosen), Random(0)
    while len(chosen) < most and (drawn := rest.sample(rng)) is not None:
        chosen[key_of(drawn)] = drawn
    configs, fixed = list(chosen.values()), baseline is not None
    return configs[:fixed] + sorted(
        configs[fixed:], key=lambda c: [(k, isinstance(v, str), v) for k, v in c.items()]
    )


def _rows(workspace: Workspace, configs: list[Config], halt: Halt) -> Iterator[Row]:
    for at, config in enumerate(configs):
        if at % BATCH == 0:
            workspace.builds.prepare(configs[at : at + BATCH], halt)
        if isinstance(built := workspace.builds.get(config, halt).result, Binary):
            yield config, built.statistics, workspace.limits.judge(built)
        else:
            yield config, {}, built


def _document(
    config: Config, statistics: dict[str, int], rejection: Rejection | None
) -> dict[str, object]:
    return {
        "config": config,
        "status": rejection.status if rejection else Status.OK,
        "detail": rejection.detail if rejection else "",
        "diagnostic": rejection.diagnostic if rejection else "",
        "statistics": statistics,
    }


def _show(title: str, rows: list[Row]) -> None:
    knobs = list(dict.fromkeys(name for config, *_ in rows for name in config))
    cells: list[list[Cell]] = [
        [
            *(macro_of(config.get(name, "-")) for name in knobs),
            *(str(statistics.get(name, "-")) for name in _COLUMNS),
            state(rejection.status if rejection else Status.OK),
        ]
        for config, statistics, rejection in rows
    ]
    headers = ",".join(f">{name}" for name in [*knobs, *_COLUMNS.values()]) + ",Status"
    rejected = group_failures([Trial(config, rejection=why) for config, _, why in rows if why])
    passed = sum(rejection is None for *_, rejection in rows)
    show(plain(f"{title}; spills and shared memory in bytes", "dim"), table(headers, cells), "")
    if rejected:
        show(census_table(rejected), "")
    show(f"{passed} of {counted(len(rows), 'config')} pass the static rung. Nothing was run.")
