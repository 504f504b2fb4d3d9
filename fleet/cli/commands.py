"""The commands and their options. Each imports its work when run, so that `--help` is quick."""

import os
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fleet.advisors import commands as advisor_commands
from fleet.cli import (
    ban_commands,
    field_commands,
    kernel_commands,
    release_commands,
    result_commands,
    task_commands,
    tune,
)
from fleet.cli.examples import with_examples
from fleet.core.version import VERSION
from fleet.terminal import options as o
from fleet.terminal.logs import log_as_agent

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(tune.app)
app.add_typer(ban_commands.app, name="bans")
app.add_typer(task_commands.app, name="tasks")
app.add_typer(release_commands.app, name="release")
app.add_typer(advisor_commands.app, name="advisors")
app.command()(advisor_commands.cases)
app.add_typer(kernel_commands.app)
app.add_typer(result_commands.app)
app.add_typer(field_commands.app)


def command() -> Any:
    return with_examples(typer.main.get_command(app))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fleet {VERSION}")
        raise typer.Exit


@app.callback()
def fleet(
    field: o.FieldUrl = None,
    log: o.Log = None,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Finds the fastest correct build of a kernel on each of your devices."""
    if field is not None:
        os.environ["FLEET_URL"] = field


@app.command()
def agent(
    box: Annotated[str, Option(metavar="NAME", help="Your name for this box.")],
    device: o.Device = None,
    until_idle: Annotated[
        bool, Option("--until-idle", help="Exit when no work is left, instead of waiting.")
    ] = False,
    replay: Annotated[
        str | None,
        Option(metavar="RECORDING", help="Play this recorded device, and submit its task."),
    ] = None,
    speed: Annotated[
        float | None, Option(metavar="X", help="Replay so many times faster than recorded.")
    ] = None,
    budget: Annotated[
        int | None,
        Option(min=1, max=o.MAX_BUDGET, metavar="N", help="Configs for each device of the replay."),
    ] = None,
    strategy: o.Strategy = None,
    settings: o.Set = None,
    seed: Annotated[
        int | None, Option(min=0, max=o.MAX_SEED, metavar="S", help="Seeds the replay's strategy.")
    ] = None,
    field: o.FieldUrl = None,
    log: o.Log = None,
) -> None:
    """Hold a box, and search on it for every task in the field."""
    from fleet.cli.agent import run_agent, run_replay
    from fleet.cli.tune import SearchOptions

    o.check_box_name(box)
    log_as_agent(box)
    given = SearchOptions(budget, None, strategy, seed, settings or None)
    if replay is None:
        if given != SearchOptions() or speed is not None:
            raise typer.BadParameter(
                "--speed, --budget, --strategy, --set and --seed go with --replay. For a real "
                "device, give the last four to `fleet submit`."
            )
        raise typer.Exit(run_agent(box, device, until_idle, field))
    if device is not None:
        raise typer.BadParameter("--replay is the device. Leave out --device.")
    pace = 1 if speed is None else speed
    raise typer.Exit(run_replay(box, replay, pace, given, until_idle, field))


@app.command()
def strategies(
    name: Annotated[str | None, Argument(metavar="NAME", help="Only this strategy.")] = None,
    json: o.Json = False,
) -> None:
    """List the strategies, with their settings."""
    from fleet.cli.strategies import show_strategies

    show_strategies(name, json)


@app.command()
def tui(
    view: Annotated[
        str, Option(metavar="NAME", help="Open on fleet, field, winners, trials, bans or advisors.")
    ] = "fleet",
    readonly: Annotated[
        bool, Option("--readonly", help="Offer nothing that changes the field.")
    ] = False,
    once: Annotated[
        bool, Option("--once", help="Print one frame, of COLUMNS by LINES, and exit.")
    ] = False,
    light: Annotated[bool, Option("--light", help="For a light terminal.")] = False,
    field: o.FieldUrl = None,
) -> None:
    """Open the dashboard."""
    from fleet.cli.dashboard import run_dashboard

    run_dashboard(field, o.DashboardOptions(view, readonly, once, light))


@app.command()
def status(field: o.FieldUrl = None, json: o.Json = False) -> None:
    """List the boxes, why each is where it is, and the tasks."""
    from fleet.cli.listings import show_status

    show_status(field, json)


@app.command()
def hold(
    resource: Annotated[
        str | None,
        Argument(
            metavar="RESOURCE",
            help="box:NAME, tree:NAME or any KIND:NAME. With none, list what is held.",
        ),
    ] = None,
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND...")] = None,
    wait: Annotated[
        str | None, Option(metavar="10m", help="Exit 3 if its turn has not come by then.")
    ] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Own a box or any named thing while a command runs."""
    from fleet.cli.hold import run_hold, show_holds

    if resource is None:
        show_holds(field, json)
    elif json:
        raise typer.BadParameter("--json is for the list. Put the command's options after --.")
    else:
        wait_s = 0 if wait in ("0", "0s") else o.parse_duration(wait, "--wait")
        raise typer.Exit(run_hold(resource, command or [], wait_s, field))


@app.command()
def trials(
    name: o.NameArg = None,
    status: Annotated[
        list[str] | None, Option(metavar="S", help="Only this status. May be repeated.")
    ] = None,
    device: Annotated[str | None, Option(metavar="MODEL", help="Only this detected model.")] = None,
    box: Annotated[str | None, Option(metavar="NAME", help="Only this box.")] = None,
    where: Annotated[
        str | None, Option(metavar="RULE", help="Only configs and shapes that meet this rule.")
    ] = None,
    show: Annotated[
        str | None, Option(metavar="ID", help="One trial in full, and how to reproduce it.")
    ] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List the trials, oldest first."""
    from fleet.cli.trials import Filter, show_trial, show_trials

    if show is None:
        show_trials(name, Filter(status or [], device, box, where), field, json)
    else:
        show_trial(name, show, field, json)


@app.command()
def winners(
    name: o.NameArg = None,
    matrix: Annotated[
        bool, Option("--matrix", help="How each device's winner runs on the others.")
    ] = False,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List the winner of each task, shape and device."""
    from fleet.cli.listings import show_matrix, show_winners

    (show_matrix if matrix else show_winners)(name, field, json)


@app.command()
def tree(
    name: Annotated[str, Argument(metavar="NAME", help="The task's name.")],
    device: Annotated[str | None, Option(metavar="MODEL", help="Only this detected model.")] = None,
    field: o.FieldUrl = None,
) -> None:
    """Print the mcts tree of a task's trials, as Graphviz."""
    from fleet.cli.tree import show_trees

    show_trees(name, device, field)


@app.command()
def demo(
    budget: o.Budget = o.DEFAULT_BUDGET, time: o.Time = "45s", timing: o.Timing = None
) -> None:
    """Tune gemm with a server, an agent per core and the dashboard."""
    from fleet.cli.demo import run_demo
    from fleet.cli.tune import load
    from fleet.control.tasks import Terms

    terms = Terms(budget, time_s=o.parse_duration(time))
    raise typer.Exit(run_demo(load("gemm", None, timing), terms))
