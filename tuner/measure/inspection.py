"""Checks a task against its compiler before a search: its `args`, and that its knobs matter."""

import json
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from tuner.backends.arguments import ARGUMENTS_DIFFER
from tuner.core.activity import doing
from tuner.core.config import Config, digest_of, label_of
from tuner.core.errors import Halted, InputError
from tuner.core.home import home_folder, replacing
from tuner.core.trial import Rejection
from tuner.isolate.child import Halt
from tuner.measure.idle_knobs import idle_knobs
from tuner.measure.workspace import Workspace
from tuner.space.expression import Rule
from tuner.space.space import Space
from tuner.space.values import Values
from tuner.task.task import Task

KNOBS_LIMIT_S = 20.0
THOROUGH_LIMIT_S = 60.0
# Without a declared baseline, the signature may be right only for some values of a knob.
MAX_CANDIDATES = 16
MAX_NOTES = 256
NOTE_FORMAT = 1

log = logging.getLogger(__name__)


@doing("Checking the knobs")
def inspect_task(
    workspace: Workspace, halt: Halt, knobs_limit_s: float | None = None, bans: Sequence[Rule] = ()
) -> None:
    """Raises `InputError` if `args` do not fit the kernel, and warns of idle knobs.

    A search gives `knobs_limit_s`, and gets a cheaper look at the knobs, or the last one's result.
    No banned config is built. As bans may hide a knob's effect, knobs wait until there is none.
    """
    task, backend = workspace.task, workspace.device.backend
    if (base := _fitting_config(workspace, bans, halt)) is None:
        return
    toolchain, found = _read_note(task, backend)
    if (thorough := knobs_limit_s is None) or (
        toolchain != workspace.toolchain.digest and not bans
    ):
        knobs_limit_s = THOROUGH_LIMIT_S if knobs_limit_s is None else knobs_limit_s
        deadline = time.monotonic() + knobs_limit_s
        found = idle_knobs(workspace, base, lambda: halt() or time.monotonic() > deadline, thorough)
        if halt():
            raise Halted
        # A run that had less time leaves the question open for the next.
        settled = time.monotonic() <= deadline or knobs_limit_s >= KNOBS_LIMIT_S
        _write_note(task, backend, workspace.toolchain.digest if settled else "", found)
    _warn(task, found)


def repeat_warnings(task: Task, backend: str) -> None:
    """Warns of the idle knobs that the last inspection on this machine found."""
    _warn(task, _read_note(task, backend)[1])


def refuse_other_arguments(task: Task, config: Config, built: object) -> None:
    if isinstance(built, Rejection) and built.cause == ARGUMENTS_DIFFER:
        raise InputError(f"{task.place}: with {label_of(config)}: {built.detail}")


def _fitting_config(workspace: Workspace, bans: Sequence[Rule], halt: Halt) -> Config | None:
    """The baseline or an early config, if it builds. The search reports any other failure."""
    task, backend, shape = workspace.task, workspace.device.backend, workspace.shape
    limits = task.limit_rules(backend, workspace.toolchain.limits)
    unbanned, declared = task.space(backend, shape).restricted(bans), task.baseline(backend, shape)
    space = unbanned.restricted(limits)
    declared = declared if declared and declared in unbanned else None
    if (first := declared or next(space.first(1), None)) is None or not workspace.backend.runtime:
        return first
    if not isinstance(built := workspace.builds.get(first, halt).result, Rejection):
        return first
    if built.cause == ARGUMENTS_DIFFER and not declared:
        changes = ({name: values[at]} for at in (-1, 1) for name, values in _varying(space))
        others = [c for change in changes if (c := space.fitted(first | change)) in space]
        for config in others[:MAX_CANDIDATES]:
            if not isinstance(workspace.builds.get(config, halt).result, Rejection):
                return config
    refuse_other_arguments(task, first, built)
    return None


def _varying(space: Space) -> list[tuple[str, Values]]:
    return [(name, values) for name, values in space.knobs.items() if len(values) > 1]


def _warn(task: Task, found: dict[str, str]) -> None:
    for name, why in found.items():
        if why:
            log.warning("%s: the knob %s never reaches the code: %s", task.place, name, why)


def _note_name(task: Task, backend: str) -> str:
    """The same for all shapes of a task."""
    table = task.spec.kernel[backend]
    code = table.code(task) or task.hashes(task.files)
    keys = task.spec.model_dump(include={"knobs", "rules", "search"})
    return digest_of(
        NOTE_FORMAT, backend, code, table.model_dump(), keys, *sorted(task.argument_knobs)
    )


def _read_note(task: Task, backend: str) -> tuple[str, dict[str, str]]:
    with suppress(OSError, InputError, ValueError, TypeError):
        toolchain, found = json.loads(
            (home_folder("knobs") / _note_name(task, backend)).read_text()
        )
        return toolchain, dict(found)
    return "", {}


def _write_note(task: Task, backend: str, toolchain: str, found: dict[str, str]) -> None:
    with suppress(OSError, InputError):
        folder = home_folder("knobs")
        with replacing(folder / _note_name(task, backend)) as file:
            file.write(json.dumps([toolchain, found]).encode())
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-MAX_NOTES]:
            old.unlink()
