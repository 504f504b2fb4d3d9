"""Starts the field's Redis server."""

import fcntl
import ipaddress
import os
import secrets
import shutil
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import FieldError
from tuner.errors import InputError

INSTALL = (
    "Install one: apt-get install redis-server, brew install redis, or "
    "conda install --channel conda-forge redis-server."
)


@dataclass(frozen=True)
class Server:
    """`lock` is the open file that keeps a second server off the folder; the server inherits it."""

    command: list[str]
    environment: dict[str, str]
    url: str
    lock: int
    password_file: Path | None


def find_server() -> str | None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return shutil.which("redis-server", path=path) or shutil.which("valkey-server", path=path)


def config_file() -> Path:
    """In the package when installed, and beside it in a checkout."""
    package = Path(__file__).parent
    return next(path for d in (package, package.parent) if (path := d / "redis.conf").is_file())


def prepare_server(folder: Path, port: int | None, listen: str | None = None) -> Server:
    """Port None is that of `redis.conf`, and 0 any free one. Data goes in `folder`."""
    if (program := find_server()) is None:
        raise InputError(f"there is no redis-server or valkey-server on PATH. {INSTALL}")
    settings = config_file().read_text()
    if port is None:
        port = next(int(line[5:]) for line in settings.splitlines() if line.startswith("port "))
    lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FieldError(
            f"a server is already running on the data in {folder}. Use it, or set FLEET_HOME "
            "to another folder for a second field."
        ) from None
    address, port = _bindable(listen or "127.0.0.1", port)
    settings += f"\nbind {address}\nport {port}\n"
    password_file = None if address.is_loopback else folder / "password"
    if password_file:
        if not password_file.exists():
            _write_private(password_file, secrets.token_hex(24))
        settings += f"requirepass {password_file.read_text().strip()}\n"
    # A file, since arguments would show the password in every process list.
    _write_private(folder / "redis.conf", settings)
    host = f"[{address}]" if address.version == 6 else str(address)
    return Server(
        command=[program, str(folder / "redis.conf"), "--dir", str(folder)],
        environment=os.environ | {"LC_ALL": "C"},
        url=f"redis://{socket.gethostname() if address.is_unspecified else host}:{port}",
        lock=lock,
        password_file=password_file,
    )


def _bindable(listen: str, port: int) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    try:
        address = ipaddress.ip_address("127.0.0.1" if listen == "localhost" else listen)
    except ValueError:
        raise InputError(f"--listen: {listen!r} is not an IP address. Try 0.0.0.0.") from None
    with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((str(address), port))
        except OSError as error:
            raise InputError(
                f"cannot listen on {address} port {port}: {error.strerror}. "
                "Name another --port or --listen."
            ) from None
        return address, probe.getsockname()[1]


def _write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
