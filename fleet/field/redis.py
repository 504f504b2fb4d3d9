"""The field on a Redis or Valkey server."""

import re
import struct
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleet.errors import FieldError
from fleet.field import scripts
from fleet.field.base import (
    BOX,
    LAYOUT,
    LEASE_TTL_S,
    LOST_BOX_KEPT_S,
    Box,
    Document,
    Entry,
    Holder,
    Spot,
    Tick,
)
from tuner.errors import InputError
from tuner.search.journal import Claim

PREFIX = "fleet:"
CONNECT_TIMEOUT_S = 3
REPLY_TIMEOUT_S = 8


def without_password(url: str) -> str:
    return re.sub(r"(?<=[?&]password=)[^&]*", "***", re.sub(r"(^|(?<=://))(?!\w+://).*@", "", url))


class RedisField:
    def __init__(self, url: str) -> None:
        self.name = without_password(url)
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_connect_timeout=CONNECT_TIMEOUT_S,
                socket_timeout=REPLY_TIMEOUT_S,
                # Once, for a connection that a restart has broken. Every write may be repeated.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
                protocol=2,
            )
            self.identity = self._introduce()
        except (ValueError, TypeError):
            # Not the library's message: it may quote a part of the password.
            raise InputError(
                f"the field's URL {self.name!r} cannot be read. Write redis://HOST:PORT, "
                "rediss://HOST:PORT or unix:///PATH, with any password percent-encoded."
            ) from None

    def put(self, kind: str, id: str, body: bytes, over: int | None = None) -> bool:
        return bool(self._run(scripts.PUT, kind, id, body, "" if over is None else over))

    def get(self, kind: str, id: str) -> Document | None:
        with self._reaching():
            both = self._redis.pipeline().zscore(f"{PREFIX}order:{kind}", id)
            revision, body = both.hget(f"{PREFIX}bodies:{kind}", id).execute()
        return None if body is None else Document(id, int(revision), body)

    def documents(self, kind: str) -> list[Document]:
        with self._reaching():
            both = self._redis.pipeline().zrange(f"{PREFIX}order:{kind}", 0, -1, withscores=True)
            order, bodies = both.hgetall(f"{PREFIX}bodies:{kind}").execute()
        return [Document(id.decode(), int(revision), bodies[id]) for id, revision in order]

    def append(self, entries: Sequence[Entry]) -> None:
        self._run(scripts.APPEND, *(v for e in entries for v in (e.id, e.search, e.config, e.body)))

    def read(self, search: str, cursor: int, limit: int) -> list[bytes]:
        with self._reaching():
            return list(self._redis.lrange(f"{PREFIX}trials:{search}", cursor, cursor + limit - 1))

    def claim(self, search: str, key: str, holder: Holder, cursor: int, room: int | None) -> Claim:
        bound = "" if room is None else room
        answer = self._run(scripts.CLAIM, search, key, holder.box, holder.agent, cursor, bound)
        return Claim(answer.decode())

    def release(self, search: str, holder: Holder) -> None:
        self._run(scripts.RELEASE, search, holder.box, holder.agent)

    def tick(
        self,
        holder: Holder,
        presence: bytes,
        spot: Spot | None = None,
        watched: Sequence[str] = (),
        ttl_s: float = LEASE_TTL_S,
    ) -> Tick:
        who = holder.box, holder.agent, holder.seat, BOX + holder.box
        place = f"{spot.slot} {spot.arena}" if spot else ""
        times_ms = round(1e3 * ttl_s), 1000 * LOST_BOX_KEPT_S
        answer = self._run(scripts.TICK, *who, presence, place, *times_ms, *watched)
        rival, tasks, bans, hold, *counters = answer
        crowds = dict(zip(watched, map(_counts, counters), strict=True))
        return Tick(rival, int(tasks or 0), int(bans or 0), hold, crowds)

    def leave(self, holder: Holder) -> None:
        self._run(scripts.LEAVE, holder.box, holder.agent)

    def boxes(self) -> list[Box]:
        # Reads only, so leases that no agent has swept away yet are discounted here.
        with self._reaching():
            reads = self._redis.pipeline().time().hgetall(f"{PREFIX}presences")
            for name in "deadlines", "heard":
                reads.zrange(PREFIX + name, 0, -1, withscores=True)
            time, presences, deadlines, heard = reads.execute()
        now_ms = _milliseconds(time)
        live = {box for box, deadline in deadlines if deadline > now_ms}
        return [
            Box(presences[box], max(0, now_ms - at_ms) / 1e3, box not in live)
            for box, at_ms in sorted(heard)
        ]

    def queue(self, resource: str, id: str, ticket: bytes, ttl_s: float = LEASE_TTL_S) -> bytes:
        return bytes(self._run(scripts.QUEUE, resource, id, ticket, round(1e3 * ttl_s)))

    def unqueue(self, resource: str, id: str) -> None:
        self._run(scripts.UNQUEUE, resource, id)

    def tickets(self) -> list[bytes]:
        with self._reaching():
            reads = self._redis.pipeline().time()
            for resource in sorted(self._redis.smembers(f"{PREFIX}queues")):
                reads.hvals(f"{PREFIX}queue:".encode() + resource)
            time, *queues = reads.execute()
        found = []
        for queue in queues:
            places = sorted((each.split(b" ", 2) for each in queue), key=lambda p: int(p[0]))
            found += [body for _, ends_ms, body in places if int(ends_ms) > _milliseconds(time)]
        return found

    def close(self) -> None:
        self._redis.close()

    def _introduce(self) -> str:
        """The field's identity. Whoever comes first to an empty server gives it one."""
        fresh = {f"{PREFIX}layout": LAYOUT, f"{PREFIX}identity": uuid.uuid4().hex}
        with self._reaching():
            if self._redis.get(f"{PREFIX}layout") is None:
                self._redis.msetnx(fresh)
            layout, identity = self._redis.mget(list(fresh))
        if layout != str(LAYOUT).encode() or identity is None:
            raise FieldError(f"the field at {self.name} is of a newer Fleet. Upgrade this one.")
        return str(identity.decode())

    def _run(self, script: str, *arguments: str | bytes | int) -> Any:
        with self._reaching():
            return self._redis.register_script(script)([PREFIX], arguments)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError:
            raise FieldError(
                f"the field at {self.name} wants another password. Put it in the URL: "
                "redis://:PASSWORD@HOST:PORT."
            ) from None
        except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, OSError) as error:
            reason = str(error).rstrip(".").rpartition(". ")[2].splitlines() or ["no answer"]
            raise FieldError(
                f"cannot reach the field at {self.name}: {reason[0][:100]}. Start it with "
                "`fleet serve`, or correct --field or FLEET_URL."
            ) from None
        except redis.RedisError as error:
            raise FieldError(f"the field at {self.name} refuses: {error}") from None


def _milliseconds(time: tuple[int, int]) -> float:
    return 1e3 * time[0] + time[1] / 1e3


def _counts(counters: bytes | None) -> dict[int, int]:
    counts = enumerate(count for (count,) in struct.iter_unpack(">H", counters or b""))
    return {slot: count for slot, count in counts if count}
