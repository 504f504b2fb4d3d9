"""Connects to a Redis server, and explains its errors in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from fleet.core.errors import FieldAway, FieldError, PasswordRefused, ReadOnly
from fleet.field.address import PASSWORD_VARIABLE, Address

CONNECT_TIMEOUT_S = 3
SENTINEL_TIMEOUT_S = 1

_UNREACHABLE = redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, OSError
# A part of the server's error, and what it means. A script wraps the error, and redis-py may take
# its code off, so these are words from within it.
_STATES = {
    "MISCONF": "cannot write to its disk, which may be full, so it takes no changes. Free some "
    "space on the server, or see its log. It then goes on by itself",
    "maxmemory": "is full. Raise its maxmemory, or free some with `fleet tasks delete NAME`",
    "against a read only replica": "is a replica, which takes no changes. Use its master's "
    "URL, or wait for the failover to end",
    "loading the dataset": "is still loading its data. Try again in a moment",
    "Link with MASTER is down": "is a replica that has lost its master. Use the master's URL, or "
    "wait until it is back",
    "Not enough good replicas": "takes no changes while it has too few replicas. Start them, or "
    "lower its min-replicas-to-write",
    "is busy running": "is busy with a long script. Wait, or end that with SCRIPT KILL",
    "max number of clients": "has too many clients. Raise its maxclients",
}


def connect(address: Address, timeout_s: float) -> Any:
    """A client, which connects when it is first used."""
    credentials = {"username": address.user or None, "password": address.password or None}
    options: dict[str, Any] = {
        "socket_connect_timeout": CONNECT_TIMEOUT_S,
        "socket_timeout": timeout_s,
        # One retry, for a connection that a restart broke. Every write is safe to repeat.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        "protocol": 2,
    }
    if address.scheme.startswith("rediss"):
        options |= {"ssl": True, **dict(address.tls)}
        verified = options.get("ssl_cert_reqs") != "none"
        wanted = str(options.get("ssl_check_hostname")).lower() not in ("false", "0", "no")
        options["ssl_check_hostname"] = verified and wanted
    own: dict[str, Any] = options | credentials | {"db": address.db}
    if address.scheme == "unix":
        return redis.Redis(unix_socket_path=address.path, **own)
    if not address.scheme.endswith("sentinel"):
        return redis.Redis(*address.hosts[0], **own)
    options |= dict.fromkeys(["socket_connect_timeout", "socket_timeout"], SENTINEL_TIMEOUT_S)
    make: Any = redis.Sentinel
    sentinel = make(address.hosts, sentinel_kwargs=options)
    if address.password:  # Sentinels may need no password, or the field's.
        sentinel.sentinels += make(address.hosts, sentinel_kwargs=options | credentials).sentinels
    return sentinel.master_for(address.path, **own)


@contextmanager
def translating_errors(address: Address) -> Iterator[None]:
    field = f"the field at {address.name}"
    try:
        yield
    except redis.AuthenticationError:
        wanted = f"wants a password. `fleet join URL` asks for it; or set {PASSWORD_VARIABLE}"
        refused = "refuses the password. Check it, and the user that it is for"
        raise PasswordRefused(f"{field} {refused if address.password else wanted}.") from None
    except MasterNotFoundError:
        raise FieldAway(
            f"cannot reach {field}: no Sentinel there knows a live master {address.path!r}."
        ) from None
    except (redis.RedisError, OSError) as error:
        if state := next((_STATES[sign] for sign in _STATES if sign in str(error)), None):
            raise FieldAway(f"{field} {state}.") from None
        if isinstance(error, _UNREACHABLE):
            raise FieldAway(f"cannot reach {field}: {_reason(str(error), address)}") from None
        if isinstance(error, NoPermissionError) or "NOPERM" in str(error):
            who = f"user {address.user or 'default'!r}"
            raise ReadOnly(f"{field} does not let {who} do this. Use one that may write.") from None
        why = _masked(str(error), address).rstrip(".")[:300]
        raise FieldError(f"{field} refuses: {why}.") from None


def _reason(text: str, address: Address) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in text:
        cause = text.partition("verify failed: ")[2].partition(" (")[0].rstrip(".")
        return (
            f"its certificate is not trusted ({cause}). Name its own with `fleet join --ca FILE`."
        )
    lines = _masked(text, address).rstrip(".").rpartition(". ")[2].splitlines() or ["no answer"]
    if "reset by peer" in text and address.scheme == "redis":
        return f"{lines[0][:100]}. If it uses TLS, begin the URL with rediss://."
    if "Timeout reading" in text:
        return "it does not answer. See whether it is stopped or busy, or its network is down."
    return f"{lines[0][:100]}. Start it with `fleet serve`, or correct --field or FLEET_URL."


def _masked(text: str, address: Address) -> str:
    """Hides the password, which a server that does not know AUTH quotes in its error."""
    return text.replace(address.password, "***") if address.password else text
