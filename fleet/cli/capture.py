"""`fleet capture`."""

import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.core.text import counted
from fleet.terminal import options as o
from fleet.terminal.output import show_result

# A server is stopped with Ctrl-C or SIGTERM, which is no failure.
STOPPED = 0, 130, 143

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command(context_settings={"allow_interspersed_args": False})
def capture(
    command: Annotated[
        list[str] | None,
        Argument(
            metavar="[-- COMMAND]",
            help="The program. Without one, what programs recorded with on_miss='record'.",
        ),
    ] = None,
    to: Annotated[Path, Option(metavar="FOLDER", help="A new folder.")] = Path("captured"),
    as_json: o.Json = False,
) -> None:
    """Run a program, and write tasks for its autotuned kernels."""
    from fleet.ops import capture as ops
    from fleet.results.tables import table

    kernels, status = ops.capture(command or [], to, sys.stderr.fileno() if as_json else None)
    tasks = [
        {
            "task": each.keys["name"],
            "shapes": len(each.calls),
            "calls": sum(n for _, n in each.calls),
        }
        for each in kernels
    ]
    rows = [(each["task"], f"{each['shapes']:,}", f"{each['calls']:,}") for each in tasks]
    folder = shlex.quote(str(to))
    lines = [
        table("Task,>Shapes,>Calls", rows),
        f"Wrote {counted(len(tasks), 'task')} and their workload to {folder}. Next, run one of:",
        f"  fleet tune {folder}      # on this machine\n  fleet submit {folder}    # on the fleet",
    ]
    document = {"folder": str(to) if tasks else None, "tasks": tasks, "exit_status": status}
    show_result(as_json, document, *(lines if tasks else ["Nothing was captured."]))
    if status not in STOPPED:
        log.error("The program ended with status %d, so calls may be missing.", status)
    elif not tasks:
        log.error("No kernel with @tuner.autotune and more than one config was called.")
    raise typer.Exit(int(status not in STOPPED or not tasks))
