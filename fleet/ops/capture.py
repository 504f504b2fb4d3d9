"""Runs a program, and writes the tasks and the workload of its autotuned kernels."""

import csv
import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fleet.api.autotune.selection import CAPTURE, RECORDED
from fleet.core.processes import wait_forwarding_signals
from fleet.ops.new_task import schema_text
from tuner.api.capture.kernel import task_keys
from tuner.api.capture.recorder import RecordedKernel, recorded_in
from tuner.core.errors import InputError
from tuner.core.home import home_folder
from tuner.core.modules import ON_MISS
from tuner.interop.drafting.draft import SCHEMA_FILE, Draft
from tuner.task.file import WORKLOAD_FILE
from tuner.task.workload import CALLS, TASK


def capture(
    command: Sequence[str], to: Path, output: int | None
) -> tuple[list[RecordedKernel], int]:
    """Returns the kernels and the program's exit status. `output` replaces its standard output.

    Without a command, it takes what programs have recorded by themselves.
    """
    _check_free(to)
    if not command:
        kernels, status = recorded_in(home_folder(RECORDED)), 0
    else:
        with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
            variables = os.environ | {CAPTURE: folder, ON_MISS: "record"}
            try:
                program = subprocess.Popen(command, env=variables, stdout=output)
            except OSError as error:
                raise InputError(f"{command[0]}: cannot be run: {error.strerror}.") from None
            status = wait_forwarding_signals(program)
            kernels = recorded_in(Path(folder))
    if kernels:
        _write(kernels, to)
    return kernels, status


def _check_free(to: Path) -> None:
    """Before the program runs, so that its run is not wasted."""
    try:
        if to.exists() and any(to.iterdir()):
            raise InputError(f"{to} is there already. Remove it, or name another folder with --to.")
        nearest = next(each for each in (to.absolute(), *to.absolute().parents) if each.exists())
        shutil.rmtree(tempfile.mkdtemp(dir=nearest))
    except OSError as error:
        raise InputError(f"--to {to}: cannot be written: {error.strerror}.") from None


def _write(kernels: Sequence[RecordedKernel], to: Path) -> None:
    rows = [
        {TASK: kernel.keys["name"], **call.shape, CALLS: count}
        for kernel in kernels
        for call, count in kernel.calls
    ]
    columns = [*dict.fromkeys(name for row in rows for name in row if name != CALLS), CALLS]
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    files = {WORKLOAD_FILE: text.getvalue().encode()}
    for kernel in kernels:
        keys = task_keys(kernel.keys, [call for call, _ in kernel.calls])
        keys |= {"shapes": keys["shapes"][:1], "workload": f"../{WORKLOAD_FILE}"}
        origin = "Written by `fleet capture`. The workload has its shapes."
        own = {"task.toml": Draft(keys, origin=origin).toml(), SCHEMA_FILE: schema_text()}
        own_files = kernel.files | {path: each.encode() for path, each in own.items()}
        files |= {f"{keys['name']}/{path}": content for path, content in own_files.items()}
    try:
        for path, content in files.items():
            (to / path).parent.mkdir(parents=True, exist_ok=True)
            (to / path).write_bytes(content)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}.") from None
