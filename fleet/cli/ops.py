"""The commands that set up a fleet and maintain it, and `fleet demo`."""

import logging
import math
import os
import shlex
import shutil
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.cli.tune import explain, show_results
from fleet.core.errors import BoxTaken
from fleet.core.identity import HELD, held_tickets
from fleet.field import title_of
from fleet.field.address import joined, joined_file
from fleet.terminal import options as o
from fleet.terminal import output
from fleet.terminal.output import show, show_list, show_result, stop_on_signals
from tuner.core.errors import InputError, suggestion
from tuner.core.home import home_folder, replacing

DumpFile = Annotated[Path, Argument(metavar="FILE")]

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def serve(
    port: Annotated[
        int | None,
        Option(min=1, max=65535, metavar="P", help="By default, the port in redis.conf."),
    ] = None,
    listen: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, a password is required."),
    ] = None,
    password: Annotated[
        bool, Option("--password", help="Require a password on loopback too.")
    ] = False,
    tls: Annotated[bool, Option("--tls", help="Use TLS with a generated certificate.")] = False,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Use TLS with this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key.")] = None,
) -> None:
    """Run the field's Redis server in the foreground."""
    from fleet.ops.server import Tls, join_instructions, prepare_server

    if (tls_cert is None) != (tls_key is None):
        raise typer.BadParameter("--tls-cert and --tls-key go together.")
    folder, encryption = home_folder("server"), Tls(tls_cert, tls_key) if tls or tls_cert else None
    server = prepare_server(folder, port, listen, encryption, password)
    log.info("Serving the field, with its data in %s.", folder)
    for line in join_instructions(server):
        log.info("%s", line)
    os.set_inheritable(server.lock, True)
    os.dup2(2, 1)  # Redis logs to standard output, which is for results.
    # With exec, any signal that ends this process ends the server.
    os.execve(server.command[0], server.command, server.environment)


@app.command()
def join(
    url: Annotated[str, Argument(metavar="URL", help="The URL that `fleet serve` prints.")],
    password_file: Annotated[
        str | None,
        Option(metavar="FILE", help="Read the password from here, or - for stdin; else prompt."),
    ] = None,
    ca: Annotated[Path | None, Option(metavar="FILE", help="The certificate to trust.")] = None,
    as_json: o.Json = False,
) -> None:
    """Make a field the default, and upload local history to it."""
    from fleet.ops.join import join_field

    address, moved = join_field(url, password_file, ca)
    document = {"field": address.name, "tasks": moved.tasks, "trials": moved.trials}
    line = f"Joined {address.name}, which is now this machine's field. It gained {moved}."
    show_result(as_json, document, line)
    if os.environ.get("FLEET_URL") not in (None, "", url):
        log.warning("FLEET_URL is set, and overrides the joined field. Unset it.")


@app.command()
def leave() -> None:
    """Forget the joined field, and its password."""
    what = "Left the field" if joined_file().exists() else "None was joined"
    joined_file().unlink(missing_ok=True)
    show(f"{what}. Commands use the embedded field.")


@app.command()
def pause(box: Annotated[str, Argument(metavar="BOX")], url: o.FieldUrl = None) -> None:
    """Take a box off all work until it is resumed."""
    from fleet.control.actions import pause_box

    pause_box(o.field_at(url), box, True)
    show(f"Paused box {box}.")


@app.command()
def resume(box: Annotated[str, Argument(metavar="BOX")], url: o.FieldUrl = None) -> None:
    """Resume a paused box."""
    from fleet.control.actions import pause_box

    pause_box(o.field_at(url), box, False)
    show(f"Resumed box {box}.")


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
        str | None, Option(metavar="10m", help="Wait at most this long, then exit 3.")
    ] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Hold a box or any named resource while a command runs."""
    from fleet.results import documents, tables

    if resource is None:
        holds = o.reader_at(url).holds()
        no_holds = "Nothing is held. To hold a box: fleet hold box:NAME -- COMMAND"
        show_list(holds, as_json, documents.hold_document, tables.holds_table, no_holds)
    elif as_json:
        raise typer.BadParameter("--json is for the list. Put the command's options after --.")
    else:
        wait_s = 0 if wait in ("0", "0s") else o.parse_duration(wait, "--wait")
        raise typer.Exit(_run_holding(resource, command or [], wait_s, url))


def _run_holding(resource: str, command: list[str], wait_s: float | None, url: str | None) -> int:
    from fleet.control.holds import Hold, check_resource
    from fleet.control.reader import FieldReader
    from fleet.core.processes import continue_in_child

    check_resource(resource)
    if not command:
        raise InputError(f"there is no command to run. Write: fleet hold {resource} -- COMMAND")
    if shutil.which(command[0]) is None:
        raise InputError(
            f"{command[0]!r} is not a program that can be run. For a shell's syntax, write: "
            "-- sh -c '...'"
        )
    held, pid = held_tickets(), os.getpid()
    deadline = time.monotonic() + (math.inf if wait_s is None else wait_s)
    continue_in_child()
    field, program = o.field_at(url), Path(command[0]).name
    holders = (view.holder for view in FieldReader(field).holds())
    if any(each.resource == resource and each.id in held for each in holders):
        return _run_child(command, held)
    with stop_on_signals() as stop, closing(Hold(field, resource, program, pid)) as hold:
        obstacle = hold.wait(stop.is_set, deadline)
        if stop.is_set():
            return output.INTERRUPTED
        if obstacle:
            raise BoxTaken(f"{obstacle}, and --wait has run out. The command was not run.")
        return _run_child(command, [*held, hold.ticket.id])


def _run_child(command: list[str], held: list[str]) -> int:
    from fleet.core.processes import start_child, wait_forwarding_signals

    try:
        # Inherited files stay open, such as the pipes of make's jobserver.
        process = start_child(command, env=os.environ | {HELD: " ".join(held)}, close_fds=False)
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run: {error.strerror}.") from None
    return wait_forwarding_signals(process)


@app.command()
def doctor(device: o.Device = None, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Check the field, toolchain, device, probe and timing noise."""
    from fleet.ops.doctor import Level, check_field, check_machine, findings_table

    findings = [*check_field(url), *check_machine(device)]
    show_result(as_json, list(map(asdict, findings)), findings_table(findings))
    raise typer.Exit(int(any(each.level is Level.FAILED for each in findings)))


@app.command("dump")
def dump_field(file: DumpFile, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Write all that the field has stored to a file."""
    from fleet.field.dump import dump

    if str(file) == "-" or (file.exists() and not file.is_file()):
        raise InputError(f"{file}: is not a plain file. Name one, such as fleet.dump.")
    field = o.field_at(url)
    try:
        with replacing(file) as stream:
            moved = dump(field, stream)
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}.") from None
    show_result(as_json, asdict(moved), f"Wrote {moved} to {file}.")


@app.command("restore")
def restore_field(file: DumpFile, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Add a dump to the field, keeping any newer records."""
    from fleet.field.dump import restore

    moved = restore(file, field := o.field_at(url))
    show_result(as_json, asdict(moved), f"Added {moved} to {title_of(field)}.")


@app.command()
def unit(
    manager: Annotated[str, Argument(metavar="systemd|launchd")],
    box: Annotated[str | None, Option(metavar="NAME", help="Run this box's agent.")] = None,
    device: o.Device = None,
    serve: Annotated[
        str | None, Option(metavar="OPTIONS", help="Run the server, as with '--listen 0.0.0.0'.")
    ] = None,
) -> None:
    """Print a unit that keeps an agent or the server running."""
    from fleet.ops.units import launchd_unit, systemd_unit

    writers = {"systemd": systemd_unit, "launchd": launchd_unit}
    if manager not in writers:
        raise InputError(f"there is no unit for {manager!r}. {suggestion(manager, writers)}")
    if box is not None and serve is None:
        o.check_box_name(box)
        words = ["agent", "--box", box, *(["--device", device] if device else [])]
        words.append("--wait-for-field")
        if joined() is None:
            log.warning("It will use the embedded field, until `fleet join URL` is run here.")
    elif serve is not None and box is None:
        try:
            words = ["serve", *shlex.split(serve)]
        except ValueError as error:
            raise InputError(f"--serve: {error}.") from None
    else:
        raise InputError("give either --box NAME, or --serve with its options or ''.")
    output.print_file(writers[manager](words))


@app.command()
def demo(
    context: typer.Context,
    budget: o.Budget = o.DEFAULT_BUDGET,
    time: o.Time = "45s",
    timing: o.Timing = None,
) -> None:
    """Tune a small workload of gemm, and watch it in the dashboard.

    It makes 100 trials, unless you give --budget or --time, and stays open until you press q.
    It goes on while other programs are busy, unless you give --timing refuse. Without a terminal
    it tunes one shape, and then ends.
    """
    from fleet.api.options import FLAGS, timing_table
    from fleet.control.tasks import Terms
    from fleet.ops.demo import TOTAL, WORKLOAD, running_demo
    from fleet.results.report import ProgressLines, report_of
    from tuner.backends.c.compiler import find_compiler
    from tuner.task.file import load_tasks

    terms, watched = Terms(budget, time_s=o.parse_duration(time)), output.is_interactive()
    if watched and not (o.is_given(context, "budget") or o.is_given(context, "time")):
        terms = Terms(budget, total=TOTAL)
    # On a busy machine, agents that refuse contended timings would show nothing.
    changes = timing_table([*(["admit"] if watched else []), *(timing or [])], FLAGS.timing)
    (task,) = load_tasks(["gemm"], WORKLOAD if watched else None, timing=changes)
    find_compiler()
    with stop_on_signals() as stop, running_demo(task, terms, stays=watched) as running:
        running.show(stop) if watched else running.watch(stop, ProgressLines())
        report = report_of(running.field, [task], running.searches())
        failures = running.failures()
    if failures and not report.searches:
        status, line = failures[0]
        log.error("%s", line.removeprefix("error: "))
        raise typer.Exit(status)
    show_results(report)
    for view in () if report.workload else report.winners:
        winner = view.winner
        gain = f"{winner.speedup:.2f} times as fast as" if winner.interval else "tied with"
        show(f"The winner runs at {view.gflops:.1f} GFLOP/s, {gain} the baseline.")
    explain(report, interrupted=False)
    raise typer.Exit(0 if stop.is_set() else report.exit_status)
