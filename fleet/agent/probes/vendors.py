"""Picks a device's probe by its vendor, and reads the sensors of NVIDIA, AMD and Apple GPUs."""

import plistlib
import re
import struct
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any
from xml.parsers.expat import ExpatError

import psutil

from fleet.agent.probes import Load, Probe, first_number, number_in
from fleet.agent.probes.cpu import CpuProbe
from fleet.agent.probes.gpu import GpuProbe, Rates, Reading, Sensors, Users, own_pids
from tuner.backends.base import Device
from tuner.backends.gpu.identity import AMD, APPLE, NVIDIA, addresses_of

# Slowed by the hardware, by heat or by the power brake. The other bits are idling and settings.
SLOWED = 0xE8
SAMPLES_S = 1.5
SCAN_EVERY_S = 5.0
# In gpu_metrics, by its version: the offset of the throttle bits, or of the throttle counters.
_STATUS_AT = {(1, 3): 112, (2, 2): 120, (2, 3): 120, (2, 4): 120}
_COUNTS_AT = {(3, 0): (228, 244, 248, 252)}
_BY_HEAT = 0xFFFF << 32
_UNSET = 2**64 - 1
IOREG_LIMIT_S = 2


class NvidiaSensors(Sensors):
    """Reads NVML."""

    def read(self) -> Reading:
        rates, memory = self._get("UtilizationRates"), self._get("MemoryInfo")
        if memory and memory.total:
            in_use = memory.used / memory.total
        else:
            in_use = psutil.virtual_memory().percent / 100 if self._device.integrated else None
        reasons = self._get("CurrentClocksEventReasons")
        if reasons is None:  # Its name before driver 535.
            reasons = self._get("CurrentClocksThrottleReasons")
        load = Load(
            busy=rates.gpu / 100 if rates else None,
            memory=in_use,
            temperature_c=self._get("Temperature", self._nvml.NVML_TEMPERATURE_GPU),
            power_w=self.power_w(),
            clock_mhz=self._get("ClockInfo", self._nvml.NVML_CLOCK_SM),
            throttled=None if reasons is None else bool(reasons & SLOWED),
        )
        return Reading(load, self._users(load.busy))

    def energy_j(self) -> float | None:
        return _from_milli(self._get("TotalEnergyConsumption"))

    def power_w(self) -> float | None:
        return _from_milli(self._get("PowerUsage"))

    def _users(self, busy: float | None) -> Users:
        """Each process's share. NVML lists idle contexts, and samples ended processes too."""
        kinds = "ComputeRunningProcesses", "GraphicsRunningProcesses"
        listed = [process.pid for kind in kinds for process in self._get(kind) or []]
        shares = defaultdict(list)
        for sample in self._get("ProcessUtilization", int(1e6 * (time.time() - SAMPLES_S))) or []:
            if sample.smUtil <= 100:
                shares[sample.pid].append(sample.smUtil / 100)
        unsampled = 0.0 if shares or busy == 0 else None
        return {pid: fmean(shares[pid]) if pid in shares else unsampled for pid in listed}

    @cached_property
    def _nvml(self) -> Any:
        import pynvml  # Imported late, so that other boxes start faster.

        return pynvml

    @cached_property
    def _handle(self) -> Any:
        """NVML's handle, found by UUID or address because NVML's order is not CUDA's."""
        nvml, addresses = self._nvml, addresses_of(self._device)
        try:
            nvml.nvmlInit()
            if self._device.uuid:
                return nvml.nvmlDeviceGetHandleByUUID(self._device.uuid)
            if len(addresses) == 1:
                return nvml.nvmlDeviceGetHandleByPciBusId(addresses[0])
            return nvml.nvmlDeviceGetHandleByIndex(0) if nvml.nvmlDeviceGetCount() == 1 else None
        except nvml.NVMLError:
            return None

    def _get(self, what: str, *arguments: int) -> Any:
        function = getattr(self._nvml, f"nvmlDeviceGet{what}", None)
        try:
            return function(self._handle, *arguments) if function and self._handle else None
        except (self._nvml.NVMLError, self._nvml.NVMLLibraryMismatchError):
            return None  # The second means that the driver is older than pynvml.


def _from_milli(value: int | None) -> float | None:
    return value / 1e3 if value else None


class AmdSensors(Sensors):
    """Reads sysfs and procfs: amd-smi can be blank where these are right."""

    def __init__(
        self, device: Device, root: Path = Path("/"), clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(device)
        self._root = root
        self._now = clock
        self._card = self._find_card()
        self._rates = Rates(clock)
        self._clients: dict[int, list[Path]] = {}
        self._scan_at = 0.0
        self._throttled_for: int | None = None

    def read(self) -> Reading:
        if (card := self._card) is None:
            return Reading()
        load = Load(
            busy=number_in(card / "gpu_busy_percent", 0.01),
            memory=self._memory(card),
            temperature_c=first_number(card, "hwmon/*/temp1_input", 1e-3),
            power_w=self.power_w(),
            clock_mhz=first_number(card, "hwmon/*/freq1_input", 1e-6),
            throttled=self._throttled(card),
        )
        return Reading(load, self._users(card.name))

    def power_w(self) -> float | None:
        """On an APU it includes the CPU."""
        if self._card is None:
            return None
        names = "hwmon/*/power1_average", "hwmon/*/power1_input"
        return next(filter(None, (first_number(self._card, name, 1e-6) for name in names)), None)

    def _find_card(self) -> Path | None:
        cards = {each.resolve() for each in self._root.glob("sys/class/drm/renderD*/device")}
        if addresses := addresses_of(self._device):
            mine = [card for card in cards if card.name in addresses]
        else:
            mine = [card for card in cards if (card / "mem_info_vram_total").exists()]
        return mine[0] if len(mine) == 1 else None

    def _memory(self, card: Path) -> float | None:
        """An APU's VRAM is only what the firmware sets aside. The rest of its memory is GTT."""
        pools = ["vram", "gtt"] if self._device.integrated else ["vram"]
        used, total = (
            [number_in(card / f"mem_info_{pool}_{what}") for pool in pools]
            for what in ("used", "total")
        )
        if None in used or not all(total):
            return None
        return sum(filter(None, used)) / sum(filter(None, total))

    def _throttled(self, card: Path) -> bool | None:
        """Only thermal throttling counts: these chips normally run at their power limit."""
        with suppress(OSError, struct.error):
            metrics = (card / "gpu_metrics").read_bytes()
            version = struct.unpack_from("<2xBB", metrics)
            if version in _STATUS_AT:
                (status,) = struct.unpack_from("<Q", metrics, _STATUS_AT[version])
                return None if status == _UNSET else bool(status & _BY_HEAT)
            if version in _COUNTS_AT:
                total = sum(struct.unpack_from("<I", metrics, at)[0] for at in _COUNTS_AT[version])
                before, self._throttled_for = self._throttled_for, total
                return None if before is None else total != before
        return None

    def _users(self, address: str) -> Users:
        """Vulkan and OpenGL work is counted in fdinfo. HIP work only shows that it is there."""
        if scan := self._now() >= self._scan_at:
            self._scan_at, self._clients = self._now() + SCAN_EVERY_S, {}
        for pid in _pids_in(self._root / "proc") if scan else own_pids():
            self._clients[pid] = list(_device_files(self._root / f"proc/{pid}"))
        totals = {pid: _engine_s(files, address) for pid, files in self._clients.items()}
        counted = self._rates.of({pid: each for pid, each in totals.items() if each is not None})
        return counted | dict.fromkeys(_pids_in(self._root / "sys/class/kfd/kfd/proc"))


def _pids_in(folder: Path) -> list[int]:
    with suppress(OSError):
        return [int(each.name) for each in folder.iterdir() if each.name.isdecimal()]
    return []


def _device_files(process: Path) -> Iterator[Path]:
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                if descriptor.readlink().parent.name == "dri":
                    yield process / "fdinfo" / descriptor.name


def _engine_s(files: list[Path], address: str) -> float | None:
    """A process's GPU time, or None if it lacks this card. Descriptors may share a client."""
    clients = {}
    for file in files:
        with suppress(OSError):
            text = file.read_text(errors="replace")
            fields = dict(re.findall(r"^drm-([\w-]+):\s*(\S+)", text, re.M))
            if fields.get("pdev") == address:
                times = (fields.get(f"engine-{engine}", "") for engine in ("gfx", "compute"))
                clients[fields.get("client-id")] = sum(int(t) for t in times if t.isdecimal())
    return sum(clients.values()) / 1e9 if clients else None


class AppleSensors(Sensors):
    """Reads `ioreg`. Temperature, power and clock would need root, and are unknown."""

    def __init__(self, device: Device, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(device)
        self._rates = Rates(clock)

    def read(self) -> Reading:
        gpus = _ioreg("IOAccelerator")
        figures = gpus[0].get("PerformanceStatistics") if gpus else None
        load = Load(
            busy=_number(figures, "Device Utilization %", 0.01),
            memory=_number(figures, "In use system memory", 1 / self._device.memory_bytes),
        )
        totals_s: defaultdict[int, float] = defaultdict(float)
        for client in _ioreg("AGXDeviceUserClient"):
            if pid := re.match(r"pid (\d+)", str(client.get("IOUserClientCreator"))):
                for use in _tables(client.get("AppUsage")) or [{}]:
                    totals_s[int(pid[1])] += _number(use, "accumulatedGPUTime", 1e-9) or 0
        return Reading(load, self._rates.of(totals_s))


def _ioreg(kind: str) -> list[dict[str, Any]]:
    try:
        command = ["ioreg", "-r", "-d", "1", "-c", kind, "-a"]
        done = subprocess.run(command, capture_output=True, timeout=IOREG_LIMIT_S)
        return _tables(plistlib.loads(done.stdout))
    except (OSError, ValueError, ExpatError, subprocess.TimeoutExpired):
        return []


def _tables(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _number(table: Any, key: str, unit: float) -> float | None:
    value = table.get(key) if isinstance(table, dict) else None
    return unit * value if isinstance(value, int | float) else None


def probe_for(device: Device) -> Probe:
    if device.on_host:
        return CpuProbe(device.cores)
    sensors = {NVIDIA: NvidiaSensors, AMD: AmdSensors, APPLE: AppleSensors}
    return GpuProbe(sensors.get(device.vendor, Sensors)(device))
