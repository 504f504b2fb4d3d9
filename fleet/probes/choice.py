"""The probe goes by who made the device, whichever backend reaches it."""

from fleet.probes import Probe
from fleet.probes.amd import AmdSensors
from fleet.probes.apple import AppleSensors
from fleet.probes.cpu import CpuWatch
from fleet.probes.gpu import GpuWatch, Sensors
from fleet.probes.nvidia import NvidiaSensors
from tuner.backends.base import Device
from tuner.backends.gpu.identity import AMD, APPLE, NVIDIA

_SENSORS: dict[str, type[Sensors]] = {NVIDIA: NvidiaSensors, AMD: AmdSensors, APPLE: AppleSensors}


def probe_for(device: Device) -> Probe:
    if device.on_host:
        return CpuWatch(device.cores)
    return GpuWatch(_SENSORS.get(device.vendor, Sensors)(device))
