"""The options of the commands that set a fleet up and look after it."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.terminal import options as o

app = typer.Typer(rich_markup_mode=None)


@app.command()
def serve(
    port: Annotated[
        int | None, Option(min=1, max=65535, metavar="P", help="By default that of redis.conf.")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="ADDRESS", help="Beyond loopback, a password is required.")
    ] = None,
    password: Annotated[bool, Option("--password", help="Require one on loopback too.")] = False,
    tls: Annotated[bool, Option("--tls", help="Encrypt, with a certificate made here.")] = False,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Encrypt, with this one.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key.")] = None,
) -> None:
    """Run the field's Redis server in the foreground."""
    from fleet.cli.serve import run_serve
    from fleet.ops.server import Tls

    if (tls_cert is None) != (tls_key is None):
        raise typer.BadParameter("--tls-cert and --tls-key go together.")
    run_serve(port, listen, Tls(tls_cert, tls_key) if tls or tls_cert else None, password)


@app.command()
def join(
    url: Annotated[str, Argument(metavar="URL", help="As `fleet serve` prints it.")],
    password_file: Annotated[
        str | None,
        Option(metavar="FILE", help="Or - for standard input. By default it is asked for."),
    ] = None,
    ca: Annotated[Path | None, Option(metavar="FILE", help="The certificate to trust.")] = None,
    json: o.Json = False,
) -> None:
    """Use a field from now on, and upload the history here to it."""
    from fleet.cli.join import run_join

    run_join(url, password_file, ca, json)


@app.command()
def leave() -> None:
    """Forget the joined field, and its password."""
    from fleet.cli.join import run_leave

    run_leave()


@app.command()
def pause(box: Annotated[str, Argument(metavar="BOX")], field: o.FieldUrl = None) -> None:
    """Take a box off all work until it is resumed."""
    from fleet.cli.tasks import run_pause_box

    run_pause_box(box, True, field)


@app.command()
def resume(box: Annotated[str, Argument(metavar="BOX")], field: o.FieldUrl = None) -> None:
    """Let a paused box go on."""
    from fleet.cli.tasks import run_pause_box

    run_pause_box(box, False, field)


@app.command()
def doctor(device: o.Device = None, field: o.FieldUrl = None, json: o.Json = False) -> None:
    """Check the field, toolchain, device, probe and timing noise."""
    from fleet.cli.doctor import run_doctor

    raise typer.Exit(run_doctor(device, field, json))


@app.command()
def dump(
    file: Annotated[Path, Argument(metavar="FILE")], field: o.FieldUrl = None, json: o.Json = False
) -> None:
    """Write all that the field has stored to a file."""
    from fleet.cli.upkeep import run_dump

    run_dump(file, field, json)


@app.command()
def restore(
    file: Annotated[Path, Argument(metavar="FILE")], field: o.FieldUrl = None, json: o.Json = False
) -> None:
    """Add a dump to the field. What is newer there stays."""
    from fleet.cli.upkeep import run_restore

    run_restore(file, field, json)


@app.command()
def unit(
    manager: Annotated[str, Argument(metavar="systemd|launchd")],
    box: Annotated[str | None, Option(metavar="NAME", help="For the agent of this box.")] = None,
    device: o.Device = None,
    serve: Annotated[
        str | None, Option(metavar="OPTIONS", help="For the server, such as '--listen 0.0.0.0'.")
    ] = None,
) -> None:
    """Print a unit that keeps an agent or the server running."""
    from fleet.cli.units import print_unit

    print_unit(manager, box, device, serve)
