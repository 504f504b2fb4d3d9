"""Starts the field's Redis server."""

import fcntl
import hashlib
import ipaddress
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fleet.core.errors import FieldError
from tuner.core.errors import InputError
from tuner.core.home import write_private
from tuner.core.locks import owner_of

INSTALL = (
    "Install one: apt-get install redis-server, brew install redis, or "
    "conda install --channel conda-forge redis-server."
)
VIEWER = "viewer"
VIEWER_FILE = "viewer-password"
VIEWER_PERMISSIONS = "~* +@read -@dangerous +ping +select +time +info"
CERTIFICATE_DAYS = 3650

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Tls:
    """The server's TLS files. Without them, a certificate is generated for this host."""

    certificate: Path | None = None
    key: Path | None = None


@dataclass(frozen=True)
class Server:
    """How to start the server, and what its clients need.

    The server inherits `lock`, an open file that keeps a second server off the folder.
    `own_certificate` is the generated certificate, which each box must be given.
    """

    command: list[str]
    environment: dict[str, str]
    url: str
    lock: int
    password_file: Path | None
    own_certificate: Path | None


def find_server() -> str | None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return shutil.which("redis-server", path=path) or shutil.which("valkey-server", path=path)


def config_file() -> Path:
    """`redis.conf`, which is in the package when installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return next(path for d in (package, package.parent) if (path := d / "redis.conf").is_file())


def prepare_server(
    folder: Path,
    port: int | None,
    listen: str | None = None,
    tls: Tls | None = None,
    password: bool = False,
) -> Server:
    """Writes the server's settings in `folder`. Port None is `redis.conf`'s, and 0 any free one."""
    if (program := find_server()) is None:
        raise InputError(f"there is no redis-server or valkey-server on PATH. {INSTALL}")
    settings = config_file().read_text().splitlines()
    if port is None:
        port = next(int(line[5:]) for line in settings if line.startswith("port "))
    lock = _lock(folder)
    address, port = _bindable(listen or "127.0.0.1", port)
    host = socket.gethostname() if address.is_unspecified else str(address)
    settings += [f"bind {address}", f"port {0 if tls else port}"]
    own, viewers = folder / "password", folder / VIEWER_FILE
    if needs_password := password or not address.is_loopback:
        settings.append(f"user default on #{_hash_of(own)} ~* &* +@all")
        settings.append(f"user {VIEWER} on #{_hash_of(viewers)} {VIEWER_PERMISSIONS}")
    made = None
    if tls:
        if tls.certificate is None:
            tls = _make_certificate(folder, host, address)
            made = tls.certificate
        settings += [f"tls-port {port}", "tls-auth-clients no"]
        for name, file in ("cert", tls.certificate), ("key", tls.key):
            if file is None or not os.access(file, os.R_OK):
                raise InputError(f"--tls-{name}: {file or 'it'} cannot be read. Give both files.")
            quoted = json.dumps(str(file.absolute()), ensure_ascii=False)
            settings.append(f"tls-{name}-file {quoted}")
    write_private(folder / "redis.conf", "\n".join(settings) + "\n")
    return Server(
        command=[program, str(folder / "redis.conf"), "--dir", str(folder)],
        environment=os.environ | {"LC_ALL": "C"},
        url=f"{'rediss' if tls else 'redis'}://{f'[{host}]' if ':' in host else host}:{port}",
        lock=lock,
        password_file=own if needs_password else None,
        own_certificate=made,
    )


def _lock(folder: Path) -> int:
    lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        owner = owner_of(folder / "lock")
        remedy = "Use it, or set FLEET_HOME to another folder for a second field."
        raise FieldError(
            f"a server is already running on the data in {folder}: {owner}. "
            f"{owner.remedy if owner.stopped else remedy}"
        ) from None
    return lock


def _hash_of(file: Path) -> str:
    """Hashes the file's password, generating one if needed. The server sees only the hash."""
    if not (file.exists() and file.read_bytes().strip()):
        write_private(file, secrets.token_hex(24))
    file.chmod(0o600)
    return hashlib.sha256(file.read_bytes().strip()).hexdigest()


def _make_certificate(folder: Path, host: str, address: IpAddress) -> Tls:
    """Generates a certificate once for each host name, so that boxes trust it after a restart."""
    stem = host.replace(":", "-")
    certificate, key = folder / f"{stem}.crt", folder / f"{stem}.key"
    if not certificate.exists():
        names = [f"DNS:{socket.gethostname()}", "DNS:localhost", "IP:127.0.0.1"]
        if not address.is_unspecified:
            names.append(f"IP:{address}")
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=fleet"]
        command += ["-days", str(CERTIFICATE_DAYS), "-addext", f"subjectAltName={','.join(names)}"]
        command += ["-keyout", str(key), "-out", str(certificate)]
        try:
            subprocess.run(command, capture_output=True, check=True, umask=0o077)
        except (OSError, subprocess.CalledProcessError):
            raise InputError(
                "--tls: openssl is missing or cannot make a certificate. Install it, or give "
                "--tls-cert and --tls-key."
            ) from None
    return Tls(certificate, key)


def _bindable(listen: str, port: int) -> tuple[IpAddress, int]:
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


def join_instructions(server: Server) -> list[str]:
    certificate = server.own_certificate
    options = f" --ca {shlex.quote(certificate.name)}" if certificate else ""
    lines = [
        f"Copy {certificate} to each box, and there run:" if certificate else "On each box, run:",
        f"  fleet join {shlex.quote(server.url)}{options}",
    ]
    if server.password_file is not None:
        viewer_url = server.url.replace("//", f"//{VIEWER}@")
        lines += [
            f"It asks for the password, which is in {server.password_file}.",
            "A task is code: whoever has that password can run programs on every box.",
            "For read-only access:",
            f"  fleet join {shlex.quote(viewer_url)}{options}",
            f"with the password in {server.password_file.with_name(VIEWER_FILE)}.",
        ]
    elif not certificate:
        lines.append(f"or, for one shell: export FLEET_URL={server.url}")
    return lines
