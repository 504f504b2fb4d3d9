"""Checks of this machine: its disk, device, toolchain and probe, and how steadily it times."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from statistics import median, quantiles

from fleet.agent.device_lock import DeviceLock, DeviceTaken
from fleet.agent.foreign_load import LOW_SHARE
from fleet.agent.probes.choice import probe_for
from fleet.core.text import size_text
from fleet.ops.doctor.finding import Finding, Level, failure, verdict
from tuner.backends.base import Binary, Device, Refused
from tuner.backends.c.compiler import find_compiler
from tuner.backends.devices import routes_for_box
from tuner.core.errors import DeviceError, InputError
from tuner.core.home import home_folder
from tuner.isolate.child import never
from tuner.measure.timing import batch_depth
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

MIN_FREE_BYTES = 2**30
WATCH_S = 0.5
PAIRS = 60
SAMPLE_S = 0.005
MAX_NOISE = 0.05
SHAPE = {"M": 128, "N": 128, "K": 128}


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
        yield failure("toolchain", error)


def _disk() -> Iterator[Finding]:
    try:
        free = shutil.disk_usage(home := home_folder()).free
    except InputError as error:
        yield failure("disk", error)
        return
    remedy = "Builds and the spool go there. Free some, or set FLEET_HOME to another folder."
    yield verdict("disk", free >= MIN_FREE_BYTES, f"{free / 2**30:,.1f} GiB free in {home}", remedy)


def _governor(device: Device) -> Iterator[Finding]:
    folder = Path(f"/sys/devices/system/cpu/cpu{device.cores[0]}/cpufreq")
    with suppress(OSError):
        name = (folder / "scaling_governor").read_text().strip()
        remedy = "The clock rate will vary. Run: sudo cpupower frequency-set -g performance"
        yield verdict("governor", name == "performance", name, remedy)


def _probe(device: Device) -> Iterator[Finding]:
    watch = probe_for(device)
    time.sleep(WATCH_S)
    if (foreign := watch.load().foreign) is None:
        remedy = "Foreign load will go unseen. In a container, let it read /proc and /sys."
        yield Finding("probe", Level.WARNING, "the device's load cannot be read", remedy)
    else:
        remedy = (
            "End them"
            + ", or give the agent a core of its own with --device cpu:K" * device.on_host
            + "."
        )
        yield verdict("probe", foreign < LOW_SHARE, f"other programs use {foreign:.0%}", remedy)


def _toolchain_and_noise(device: Device, scratch: Path) -> Iterator[Finding]:
    """The built-in gemm's baseline, timed against itself as the gate would time two configs."""
    task = load_task("gemm", [SHAPE], {"cache": "warm"})
    with closing(Workspace(task, SHAPE, device, scratch)) as workspace:
        config = task.baseline(device.backend, SHAPE) or next(
            task.space(device.backend, SHAPE).walk()
        )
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
        yield Finding(
            "toolchain", Level.OK, f"{workspace.toolchain.description} builds a correct gemm"
        )
    gaps = [max(pair) / min(pair) - 1 for pair in zip(times_s[::2], times_s[1::2], strict=True)]
    worst = quantiles(gaps, n=10)[-1]
    detail = f"pairs of one kernel differ by {median(gaps):.1%}, and one in ten by {worst:.1%}"
    remedy = "Small gains will come out as tied. End other programs, and plug a laptop in."
    yield verdict("timing", median(gaps) < MAX_NOISE, detail, remedy)
