"""Health checks of the field and of this machine. Each problem comes with a remedy."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from rich.table import Table

from fleet.agent.agent import LOW_SHARE
from fleet.agent.device_lock import DeviceLock, DeviceTaken
from fleet.agent.probes.vendors import probe_for
from fleet.control.reader import FieldReader
from fleet.core.errors import FieldError, ReadOnly
from fleet.core.text import size_text
from fleet.core.version import VERSION
from fleet.field import open_field, title_of
from fleet.field.base import Field
from fleet.field.redis import RedisField
from fleet.field.spool import idle_spools
from fleet.results.tables import Cell, plain, state, table
from tuner.backends.base import Binary, Device
from tuner.backends.c.compiler import find_compiler
from tuner.backends.devices import routes_for_box
from tuner.core.config import Shape
from tuner.core.errors import DeviceError, InputError
from tuner.core.home import home_folder
from tuner.core.trial import Refused
from tuner.isolate.child import never
from tuner.measure.timing import batch_depth
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

MAX_ROUND_TRIP_S = 0.1
MAX_SKEW_S = 60
MAX_MEMORY_SHARE = 0.8
MIN_FREE_BYTES = 2**30
MAX_NOISE = 0.05
WATCH_S = 0.5
PAIRS = 60
SAMPLE_S = 0.005
SHAPE: Shape = {"M": 128, "N": 128, "K": 128}


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    detail: str
    remedy: str = ""


def findings_table(findings: list[Finding]) -> Table:
    rows: list[list[Cell]] = []
    for each in findings:
        rows.append([plain(each.check, "bold"), state(each.level), each.detail])
        if each.remedy:
            rows.append(["", "", plain(each.remedy, "yellow")])
    return table("Check,Result,~Finding", rows)


def _finding(check: str, good: bool, detail: str, remedy: str) -> Finding:
    if good:
        return Finding(check, Level.OK, detail)
    return Finding(check, Level.WARNING, detail, remedy)


def _failure(check: str, error: Exception) -> Finding:
    """Splits the error's message, whose last sentence is the remedy."""
    cause, _, remedy = str(error).rpartition(". ")
    if not cause:
        cause, remedy = remedy, "Fix that, and run this again."
    return Finding(check, Level.FAILED, cause, remedy)


def check_field(url: str | None) -> Iterator[Finding]:
    try:
        with closing(open_field(url)) as field:
            yield Finding("field", Level.OK, f"{title_of(field)} answers")
            if isinstance(field, RedisField):
                yield from _connection(field)
                yield from _server(field.info())
            yield from _boxes(field)
    except (FieldError, InputError) as error:
        yield _failure("field", error)


def _connection(field: RedisField) -> Iterator[Finding]:
    started = time.monotonic()
    skew_s, trip_s = time.time() - field.date(), time.monotonic() - started
    remedy = "Each trial waits for a dozen of these. Put the server nearer."
    yield _finding("round trip", trip_s < MAX_ROUND_TRIP_S, f"{1e3 * trip_s:.1f} ms", remedy)
    remedy = "Searches use the field's clock, but bans and logs use this one. Turn on time sync."
    yield _finding("clock", abs(skew_s) < MAX_SKEW_S, f"{skew_s:+.1f} s from the field's", remedy)
    try:
        field.drop("doctor", "nothing")
    except ReadOnly:
        remedy = "The listings and the dashboard work. For an agent, join as a user who may write."
        yield Finding("rights", Level.WARNING, "this user may only read", remedy)
    try:
        undelivered = sum(spool.has_undelivered(field.name) for spool in idle_spools(field.name))
    except FieldError as error:
        yield _failure("spool", error)
        return
    detail = "it has trials that the field lacks" if undelivered else "none waits to be delivered"
    remedy = "Start an agent here, or run `fleet join URL`."
    yield _finding("spool", not undelivered, detail, remedy)


def _server(info: dict[str, Any]) -> Iterator[Finding]:
    if "redis_version" not in info:
        remedy = "Give this user +info."
        yield Finding("server", Level.WARNING, "this user may not run INFO", remedy)
        return
    version = str(info.get("valkey_version") or info["redis_version"])
    new_enough = int(version.partition(".")[0]) >= 7
    yield _finding("server", new_enough, f"version {version}", "Use Redis 7.0 or newer, or Valkey.")
    kept = bool(info.get("aof_enabled")) and info.get("aof_last_write_status") == "ok"
    detail = "every write is logged" if kept else "its log is off or cannot be written"
    yield _finding("persistence", kept, detail, "Set appendonly yes, and check the server's disk.")
    used, most = info.get("used_memory", 0), info.get("maxmemory", 0)
    detail = f"{used >> 20:,} MiB used" + (f" of {most >> 20:,}" if most else "")
    remedy = "Raise maxmemory, or free some with `fleet tasks delete NAME`."
    memory = _finding("memory", not most or used < MAX_MEMORY_SHARE * most, detail, remedy)
    yield replace(memory, level=Level.FAILED) if most and used >= most else memory
    if most and str(policy := info.get("maxmemory_policy")).startswith("allkeys"):
        remedy = "It would throw trials away. Set maxmemory-policy noeviction."
        yield Finding("eviction", Level.FAILED, f"the policy is {policy}", remedy)


def _boxes(field: Field) -> Iterator[Finding]:
    boxes = FieldReader(field).boxes()
    if lost := [box.box for box in boxes if box.state == "lost"]:
        remedy = "Start their agents again; a `fleet unit` does that automatically."
        yield Finding("boxes", Level.WARNING, f"lost: {_first_five(lost)}", remedy)
    if others := [f"{box.box} has {box.fleet}" for box in boxes if box.fleet not in ("", VERSION)]:
        detail = f"this is Fleet {VERSION}, and {_first_five(others)}"
        yield Finding("versions", Level.WARNING, detail, "Upgrade the older ones.")


def _first_five(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def check_machine(selector: str | None) -> Iterator[Finding]:
    device = routes_for_box("", selector)[0]
    yield from _disk()
    yield Finding("device", Level.OK, f"{device.name}, {size_text(device)}")
    if device.on_host:
        yield from _governor(device)
    try:
        if device.backend == "c":
            find_compiler()
        with closing(DeviceLock(device, "doctor")) as lock:
            yield from _probe(device)
            yield from _toolchain_and_noise(device, lock.scratch)
    except DeviceTaken as taken:
        detail = f"not checked, as box {taken.occupant.box!r} holds the device"
        yield Finding("timing", Level.WARNING, detail, "Stop its agent, or name another --device.")
    except (InputError, DeviceError) as error:
        yield _failure("toolchain", error)


def _disk() -> Iterator[Finding]:
    try:
        free = shutil.disk_usage(home := home_folder()).free
    except InputError as error:
        yield _failure("disk", error)
        return
    remedy = "Builds and the spool go there. Free some, or set FLEET_HOME to another folder."
    detail = f"{free / 2**30:,.1f} GiB free in {home}"
    yield _finding("disk", free >= MIN_FREE_BYTES, detail, remedy)


def _governor(device: Device) -> Iterator[Finding]:
    folder = Path(f"/sys/devices/system/cpu/cpu{device.cores[0]}/cpufreq")
    with suppress(OSError):
        name = (folder / "scaling_governor").read_text().strip()
        remedy = "The clock rate will vary. Run: sudo cpupower frequency-set -g performance"
        yield _finding("governor", name == "performance", name, remedy)


def _probe(device: Device) -> Iterator[Finding]:
    watch = probe_for(device)
    time.sleep(WATCH_S)
    if (foreign := watch.load().foreign) is None:
        remedy = "Foreign load will go unseen. In a container, let it read /proc and /sys."
        yield Finding("probe", Level.WARNING, "the device's load cannot be read", remedy)
    else:
        own_core = ", or give the agent a core of its own with --device cpu:K"
        remedy = f"End them{own_core if device.on_host else ''}."
        yield _finding("probe", foreign < LOW_SHARE, f"other programs use {foreign:.0%}", remedy)


def _toolchain_and_noise(device: Device, scratch: Path) -> Iterator[Finding]:
    """Times the built-in gemm's baseline against itself, as the gate times two configs."""
    task = load_task("gemm", [SHAPE], {"cache": "warm"})
    with closing(Workspace(task, SHAPE, device, scratch)) as workspace:
        space = task.space(device.backend, SHAPE)
        config = task.baseline(device.backend, SHAPE) or next(space.walk())
        try:
            if not isinstance(binary := workspace.builds.get(config, never).result, Binary):
                raise Refused(binary)
            runner = workspace.runner(never)
            calls_s = [runner.check(binary, 0, call, never).seconds for call in (0, 1)]
            launches = batch_depth(min(calls_s), True, SAMPLE_S)
            times_s = [runner.sample(binary, launches, never).seconds for _ in range(2 * PAIRS)]
        except Refused as refusal:
            cause = refusal.rejection.detail.rstrip(".")
            remedy = "Name GCC or Clang in CC" if device.backend == "c" else "Update the driver"
            raise DeviceError(f"the built-in gemm fails: {cause}. {remedy}.") from None
        detail = f"{workspace.toolchain.description} builds a correct gemm"
        yield Finding("toolchain", Level.OK, detail)
    gaps = [max(pair) / min(pair) - 1 for pair in zip(times_s[::2], times_s[1::2], strict=True)]
    worst = quantiles(gaps, n=10)[-1]
    detail = f"pairs of one kernel differ by {median(gaps):.1%}, and one in ten by {worst:.1%}"
    remedy = "Small gains will come out as tied. End other programs, and plug a laptop in."
    yield _finding("timing", median(gaps) < MAX_NOISE, detail, remedy)
