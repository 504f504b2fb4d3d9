"""Assembles the command groups, and adds the examples at the end of each command's help."""

import os
from typing import Annotated, Any

import typer
from typer import Option

from fleet.advisors import commands as advisor_commands
from fleet.cli import (
    agent,
    bans,
    capture,
    check,
    dispatch,
    exports,
    imports,
    kernels,
    listings,
    ops,
    releases,
    simulate,
    tasks,
    tune,
    verify,
)
from fleet.core.status_line import STATUS_LINE
from fleet.core.version import VERSION
from fleet.terminal import options as o
from fleet.terminal.logs import HANDLER

EXAMPLES = {
    "": ["fleet tune gemm", "fleet init kernel.c", "fleet export --to winners.h"],
    "tune": [
        "fleet tune .",
        "fleet tune gemm --shape M=8,N=4096,K=4096 --budget 200 --time 5m",
        "fleet tune gemm --workload model.csv --total 200",
    ],
    "submit": [
        "fleet submit gemm --budget 500 --time 8h",
        "fleet submit gemm rms_norm --workload model.csv --total 2000 --time 8h",
    ],
    "capture": ["fleet capture -- python serve.py", "fleet capture --to model -- python -m serve"],
    "agent": ["fleet agent --box gfx1151", "fleet agent --box a100 --replay A100.json --speed 10"],
    "simulate": [
        "fleet simulate A100.json MI250X.json --budget 100 --seed 1",
        "fleet simulate H100.csv.gz --workload model.csv --total 120",
    ],
    "strategies": ["fleet strategies evolve"],
    "tui": ["fleet tui", "fleet tui --once --view winners"],
    "status": ["fleet status --json"],
    "hold": ["fleet hold box:gfx1151 -- ./my-benchmark", "fleet hold"],
    "trials": [
        'fleet trials gemm --status wrong --where "MR >= 8"',
        "fleet trials --show 09daeb30",
    ],
    "winners": ["fleet winners", "fleet winners gemm --matrix"],
    "tree": ["fleet tree gemm | dot -Tsvg > tree.svg"],
    "demo": ["fleet demo --time 2m"],
    "init": [
        "fleet init kernel.c",
        "fleet init kernels.py --entry matmul_kernel",
        "fleet init --family conv2d",
        'fleet init --einsum "ij,jk->ik"',
    ],
    "schema": ["fleet schema > task.schema.json"],
    "check": [
        "fleet check .",
        "fleet check . --config BLOCK=256",
        "fleet check gemm --target gfx1151",
        "fleet check gemm --tree",
    ],
    "pick": ["fleet pick gemm --shape M=64,N=4096,K=4096"],
    "peaks": ["fleet peaks --measure", "fleet peaks --gflops 59000 --bandwidth 256"],
    "devices": ["fleet devices", "fleet devices --macro cpu"],
    "import": [
        "fleet import cache.json",
        'fleet import results_T4.json --task conv --device "NVIDIA A100"',
        "fleet import convolution_T1.json --to conv",
        'fleet import ~/.triton/cache --device "NVIDIA H100"',
    ],
    "export": [
        "fleet export --to winners.json",
        "fleet export --release 3 --to winners.h",
        "fleet export gemm --format flags --device gfx1151 --shape M=512",
    ],
    "dispatch": [
        "fleet dispatch gemm --to gemm.c",
        "fleet dispatch H100.csv.gz --within 1.05 --to rule.py",
        "fleet dispatch moe --format vllm --with E=8 --to configs",
    ],
    "verify": ["fleet verify", "fleet verify gemm --release latest --slowdown 1.2"],
    "report": ["fleet report gemm --to gemm.html"],
    "serve": ["fleet serve", "fleet serve --listen 0.0.0.0 --tls"],
    "join": ["fleet join redis://127.0.0.1:7379"],
    "leave": ["fleet leave"],
    "pause": ["fleet pause gfx1151"],
    "resume": ["fleet resume gfx1151"],
    "doctor": ["fleet doctor --device cpu:0"],
    "dump": ["fleet dump fleet.dump"],
    "restore": ["fleet restore fleet.dump"],
    "unit": ["fleet unit systemd --box gfx1151 > ~/.config/systemd/user/fleet-agent.service"],
    "bans": ["fleet bans", "fleet bans --history"],
    "bans add": ['fleet bans add "MR >= 12 and NV >= 2" --task gemm --reason "spills"'],
    "bans lift": ["fleet bans lift 4f09c2"],
    "bans edit": ["fleet bans edit"],
    "bans export": ["fleet bans export > bans.toml"],
    "bans apply": ["fleet bans apply bans.toml --dry-run"],
    "bans suggested": ["fleet bans suggested"],
    "tasks": ["fleet tasks"],
    "tasks pause": ["fleet tasks pause gemm"],
    "tasks resume": ["fleet tasks resume gemm"],
    "tasks cancel": ["fleet tasks cancel gemm"],
    "tasks delete": ["fleet tasks delete gemm --yes"],
    "tasks prioritise": ["fleet tasks prioritise gemm", "fleet tasks prioritise gemm -1"],
    "cases": ["fleet cases", "fleet cases gemm --json", "fleet cases --show 3fa1c09e"],
    "advisors": ["fleet advisors", "fleet advisors --json"],
    "advisors check": ["fleet advisors check"],
    "advisors score": ["fleet advisors score", "fleet advisors score --task gemm --cases 40"],
    "advisors flock": ["fleet advisors flock", "fleet advisors flock 2"],
    "advisors disputes": ["fleet advisors disputes", "fleet advisors disputes --all"],
    "advisors settle": ["fleet advisors settle 7be410c2 B"],
    "advisors pairs": ["fleet advisors pairs --to pairs.jsonl"],
    "advisors cycle": ["fleet advisors cycle local -- python train.py"],
    "advisors cycles": ["fleet advisors cycles"],
    "advisors revert": ["fleet advisors revert local"],
    "release": ['fleet release --note "for 2.4"'],
    "release list": ["fleet release list"],
    "release show": ["fleet release show latest"],
    "release compare": ["fleet release compare 2 3", "fleet release compare 3"],
}

# These wait for as long as they are left to. `hold` forks, so it may have no thread.
OPEN_ENDED = "demo", "hold", "serve", "tui"

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in tune, capture, simulate, agent, listings, kernels, check:
    app.add_typer(group.app)
for group in imports, exports, dispatch, verify, ops:
    app.add_typer(group.app)
app.add_typer(bans.app, name="bans")
app.add_typer(tasks.app, name="tasks")
app.add_typer(releases.app, name="release")
app.add_typer(advisor_commands.app, name="advisors")
app.command()(advisor_commands.cases)


def command() -> Any:
    return _with_examples(typer.main.get_command(app))


def _with_examples(command: Any, path: str = "") -> Any:
    if lines := EXAMPLES.get(path):
        # Click does not wrap a paragraph that begins with a backspace.
        command.epilog = "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)
    for name, inner in getattr(command, "commands", {}).items():
        _with_examples(inner, f"{path} {name}".strip())
    return command


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fleet {VERSION}")
        raise typer.Exit


@app.callback()
def fleet(
    context: typer.Context,
    field: o.FieldUrl = None,
    log: o.Log = None,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Finds the fastest correct build of a kernel on each of your devices."""
    if field is not None:
        os.environ["FLEET_URL"] = field
    if context.invoked_subcommand not in OPEN_ENDED:
        redraws = os.isatty(2) and HANDLER.form == "plain"
        context.with_resource(STATUS_LINE.watching(redraws))
