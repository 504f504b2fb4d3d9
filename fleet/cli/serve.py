"""`fleet serve`."""

import logging
import os
import shlex

from fleet.home import home_folder
from fleet.server import prepare_server

log = logging.getLogger(__name__)


def run_serve(port: int | None, listen: str | None) -> None:
    """Becomes the server, so that whatever ends this process ends that."""
    folder = home_folder("server")
    server = prepare_server(folder, port, listen)
    log.info("Serving the field, with its data in %s. Point the other commands at it:", folder)
    if server.password_file:
        log.info("  export FLEET_URL=%s", server.url.replace("//", "//:PASSWORD@"))
        log.info("PASSWORD is in %s.", shlex.quote(str(server.password_file)))
        log.info("A task is code: whoever has the password can run programs on every box.")
    else:
        log.info("  export FLEET_URL=%s", server.url)
    os.set_inheritable(server.lock, True)
    os.dup2(2, 1)  # Its log is no result.
    os.execve(server.command[0], server.command, server.environment)
