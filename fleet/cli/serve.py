"""`fleet serve`."""

import logging
import os
import shlex

from fleet.ops.server import VIEWER, Server, Tls, prepare_server
from tuner.core.home import home_folder

log = logging.getLogger(__name__)


def run_serve(port: int | None, listen: str | None, tls: Tls | None, password: bool) -> None:
    """Becomes the server, so that whatever ends this process ends that."""
    folder = home_folder("server")
    server = prepare_server(folder, port, listen, tls, password)
    log.info("Serving the field, with its data in %s.", folder)
    for line in _directions(server):
        log.info("%s", line)
    os.set_inheritable(server.lock, True)
    os.dup2(2, 1)  # Its log is no result.
    os.execve(server.command[0], server.command, server.environment)


def _directions(server: Server) -> list[str]:
    certificate = server.own_certificate
    options = f" --ca {shlex.quote(certificate.name)}" if certificate else ""
    lines = [
        f"Copy {certificate} to each box, and there run:" if certificate else "On each box, run:"
    ]
    lines.append(f"  fleet join {shlex.quote(server.url)}{options}")
    if server.password_file is None:
        return lines + [f"or, for one shell: export FLEET_URL={server.url}"] * (not certificate)
    viewer_url = server.url.replace("//", f"//{VIEWER}@")
    return [
        *lines,
        f"It asks for the password, which is in {server.password_file}.",
        "A task is code: whoever has that can run programs on every box. To let someone only look:",
        f"  fleet join {shlex.quote(viewer_url)}{options}",
        f"with the password in {server.viewer_password_file}.",
    ]
