"""NVIDIA's GPUs, through NVML."""

import time
from collections import defaultdict
from functools import cached_property
from statistics import fmean
from typing import Any

import psutil

from fleet.agent.probes import Load
from fleet.agent.probes.gpu import Reading, Sensors, Users
from tuner.backends.gpu.identity import addresses_of

# Slowed by the hardware, by heat or by the power brake. The other bits are idling and settings.
SLOWED = 0xE8
SAMPLES_S = 1.5


class NvidiaSensors(Sensors):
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
        return _in_thousands(self._get("TotalEnergyConsumption"))

    def power_w(self) -> float | None:
        return _in_thousands(self._get("PowerUsage"))

    def _users(self, busy: float | None) -> Users:
        """The lists have idle contexts too, and the samples have processes that have ended."""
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
        import pynvml  # Here, so that no other box pays for it as it starts.

        return pynvml

    @cached_property
    def _handle(self) -> Any:
        """Never by index: NVML's order is not CUDA's."""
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


def _in_thousands(value: int | None) -> float | None:
    return value / 1e3 if value else None
