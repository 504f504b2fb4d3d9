"""A field's URL, and the one that `fleet join` saves. The password is never shown."""

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from tuner.core.errors import NEWER_FLEET, InputError
from tuner.core.home import home_path, write_private

DEFAULT_PREFIX = "fleet"
DEFAULT_PORT = 6379
SENTINEL_PORT = 26379
SCHEMES = "redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel"
PASSWORD_VARIABLE = "FLEET_PASSWORD"
EMBEDDED = "embedded"
FORMAT = 1

_TLS_OPTIONS = "ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"
_HOST = re.compile(r"(?:\[([0-9a-fA-F:.%\w]+)\]|([\w.-]*))(?::([0-9]{1,5}))?")


@dataclass(frozen=True)
class Address:
    """A parsed URL of a Redis field.

    `path` is the socket's path, or with Sentinel the master's name. `tls` has redis-py's options.
    """

    scheme: str
    hosts: tuple[tuple[str, int], ...] = ()
    path: str = ""
    db: int = 0
    prefix: str = DEFAULT_PREFIX
    user: str = ""
    password: str = field(default="", repr=False)
    tls: tuple[tuple[str, str], ...] = ()

    @property
    def name(self) -> str:
        """The URL without the user and TLS options: the same for all users, and safe to show."""
        return replace(self, user="", tls=()).url

    @property
    def url(self) -> str:
        """The URL without the password."""
        hosts = ",".join(f"[{h}]:{port}" if ":" in h else f"{h}:{port}" for h, port in self.hosts)
        options = [("db", str(self.db))] if self.db else []
        options += [("prefix", self.prefix)] if self.prefix != DEFAULT_PREFIX else []
        query = urlencode([*options, *self.tls], safe="/")
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        path = ("/" if self.hosts and self.path else "") + quote(self.path, safe="/@")
        return f"{self.scheme}://{user}{hosts}{path}{'?' if query else ''}{query}"


def parse_address(url: str) -> Address:
    """Parses a URL. No error quotes it, because any part of a bad one may be a password."""
    try:
        return _parse(url.strip())
    except ValueError as error:
        raise InputError(
            f"the field's URL cannot be read: {error}. Write redis://HOST:PORT, "
            "rediss://HOST:PORT, unix:///PATH or redis+sentinel://HOST:PORT,HOST:PORT/MASTER."
        ) from None


def _parse(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    if scheme not in SCHEMES:
        raise ValueError("it begins with no known scheme")
    password = ""
    if found := re.search(r"(?<=[?&])password=([^&]*)&?", rest):
        password, rest = found[1], rest[: found.start()] + rest[found.end() :]
    credentials = ""
    if not rest.startswith("/"):
        mark = "@/" if scheme == "unix" else "@"
        credentials, _, rest = rest.rpartition(mark)
        rest = f"/{rest}" if scheme == "unix" and credentials else rest
    user, _, written = credentials.partition(":")
    place, _, query = rest.partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    hosts, _, path = ("", "", place) if scheme == "unix" else place.partition("/")
    if scheme in ("redis", "rediss"):
        options.setdefault("db", path.strip("/") or "0")
        path = ""
    elif not path:
        raise ValueError("it has no path")
    db, prefix = options.pop("db", "0"), options.pop("prefix", DEFAULT_PREFIX)
    user = options.pop("username", unquote(user))
    if not re.fullmatch(r"[0-9]{1,6}", db):
        raise ValueError("its database is not a number")
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", prefix):
        raise ValueError("a prefix is up to 64 letters, digits, dots, dashes and underscores")
    if options.keys() - set(_TLS_OPTIONS if scheme.startswith("rediss") else ()):
        raise ValueError(f"its options are db, prefix, and with TLS {', '.join(_TLS_OPTIONS)}")
    found_hosts = () if scheme == "unix" else _hosts(hosts, scheme.endswith("sentinel"))
    secret, tls = unquote(written or password), tuple(sorted(options.items()))
    return Address(scheme, found_hosts, unquote(path), int(db), prefix, user, secret, tls)


def _hosts(text: str, sentinels: bool) -> tuple[tuple[str, int], ...]:
    hosts = []
    for part in text.split(",") if sentinels else [text]:
        if (found := _HOST.fullmatch(part)) is None or int(found[3] or 1) not in range(1, 65536):
            raise ValueError("its host or port is invalid")
        port = int(found[3] or (SENTINEL_PORT if sentinels else DEFAULT_PORT))
        hosts.append((found[1] or found[2].lower() or "localhost", port))
    return tuple(hosts)


def joined_file() -> Path:
    return home_path() / "joined.json"


def joined() -> Address | None:
    """The address that `fleet join` made this machine's default, if any."""
    try:
        saved = json.loads(joined_file().read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(f"{joined_file()}: {NEWER_FLEET}")
        return replace(parse_address(saved["url"]), password=str(saved["password"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        raise InputError(
            f"{joined_file()}: cannot be read. Run `fleet join URL` again, or `fleet leave`."
        ) from None


def save(address: Address) -> None:
    saved = {"format": FORMAT, "url": address.url, "password": address.password}
    write_private(joined_file(), json.dumps(saved))


def address_for(url: str | None) -> Address | None:
    """The address to use, or None for the embedded field.

    A URL without a password takes it from the environment, or from the joined address.
    """
    if url == EMBEDDED:
        return None
    if not url:
        return joined()
    address = parse_address(url)
    if password := address.password or os.environ.get(PASSWORD_VARIABLE):
        return replace(address, password=password)
    try:
        saved = joined()
    except InputError:
        return address
    server = address.scheme, address.hosts, address.path
    if not saved or (saved.scheme, saved.hosts, saved.path) != server:
        return address
    if address.user not in ("", saved.user):
        return address
    return replace(address, user=saved.user, password=saved.password, tls=address.tls or saved.tls)
