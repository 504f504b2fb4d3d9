"""Checks of the field."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from fleet.control.reader import FieldReader
from fleet.core.errors import FieldError, ReadOnly
from fleet.core.version import VERSION
from fleet.field import open_field, title_of
from fleet.field.base import Field
from fleet.field.redis import RedisField
from fleet.field.spool import idle_spools
from fleet.ops.doctor.finding import Finding, Level, failure, verdict
from tuner.core.errors import InputError

MAX_ROUND_TRIP_S = 0.1
MAX_SKEW_S = 60
MAX_MEMORY_SHARE = 0.8


def check_field(url: str | None) -> Iterator[Finding]:
    try:
        with closing(open_field(url)) as field:
            yield Finding("field", Level.OK, f"{title_of(field)} answers")
            if isinstance(field, RedisField):
                yield from _connection(field)
                yield from _server(field.info())
            yield from _boxes(field)
    except (FieldError, InputError) as error:
        yield failure("field", error)


def _connection(field: RedisField) -> Iterator[Finding]:
    started = time.monotonic()
    skew_s, trip_s = time.time() - field.date(), time.monotonic() - started
    remedy = "Each trial waits for a dozen of these. Put the server nearer."
    yield verdict("round trip", trip_s < MAX_ROUND_TRIP_S, f"{1e3 * trip_s:.1f} ms", remedy)
    remedy = "Searches go by the field's, but bans and logs show this one. Turn on time sync."
    yield verdict("clock", abs(skew_s) < MAX_SKEW_S, f"{skew_s:+.1f} s from the field's", remedy)
    try:
        field.drop("doctor", "nothing")
    except ReadOnly:
        remedy = "The listings and the dashboard work. For an agent, join as a user who may write."
        yield Finding("rights", Level.WARNING, "this user may only read", remedy)
    try:
        owes = sum(spool.has_undelivered(field.name) for spool in idle_spools(field.name))
    except FieldError as error:
        yield failure("spool", error)
        return
    detail = "it has trials that the field lacks" if owes else "none waits to be delivered"
    yield verdict("spool", not owes, detail, "Start an agent here, or run `fleet join URL`.")


def _server(info: dict[str, Any]) -> Iterator[Finding]:
    if "redis_version" not in info:
        yield Finding("server", Level.WARNING, "it may not be asked", "Give this user +info.")
        return
    version = str(info.get("valkey_version") or info["redis_version"])
    new_enough = int(version.partition(".")[0]) >= 7
    yield verdict("server", new_enough, f"version {version}", "Use Redis 7.0 or newer, or Valkey.")
    kept = bool(info.get("aof_enabled")) and info.get("aof_last_write_status") == "ok"
    detail = "every write is logged" if kept else "its log is off or cannot be written"
    yield verdict("persistence", kept, detail, "Set appendonly yes, and check the server's disk.")
    used, most = info.get("used_memory", 0), info.get("maxmemory", 0)
    detail = f"{used >> 20:,} MiB used" + f" of {most >> 20:,}" * bool(most)
    remedy = "Raise maxmemory, or free some with `fleet tasks delete NAME`."
    memory = verdict("memory", not most or used < MAX_MEMORY_SHARE * most, detail, remedy)
    yield replace(memory, level=Level.FAILED) if most and used >= most else memory
    if most and str(policy := info.get("maxmemory_policy")).startswith("allkeys"):
        remedy = "It would throw trials away. Set maxmemory-policy noeviction."
        yield Finding("eviction", Level.FAILED, f"the policy is {policy}", remedy)


def _boxes(field: Field) -> Iterator[Finding]:
    boxes = FieldReader(field).boxes()
    if lost := [box.box for box in boxes if box.state == "lost"]:
        remedy = "Start their agents again; `fleet unit` has that done for you."
        yield Finding("boxes", Level.WARNING, f"lost: {_some(lost)}", remedy)
    if others := [f"{box.box} has {box.fleet}" for box in boxes if box.fleet not in ("", VERSION)]:
        detail = f"this is Fleet {VERSION}, and {_some(others)}"
        yield Finding("versions", Level.WARNING, detail, "Upgrade the older ones.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
