"""The probe goes by who made the device, whichever backend reaches it."""

from fleet.agent.probes import Probe
from fleet.agent.probes.amd import AmdSensors
from fleet.agent.probes.apple import AppleSensors
from fleet.agent.probes.cpu import CpuProbe
from fleet.agent.probes.gpu import GpuProbe, Sensors
from fleet.agent.probes.nvidia import NvidiaSensors
from tuner.backends.base import Device
from tuner.backends.gpu.identity import AMD, APPLE, NVIDIA

_SENSORS: dict[str, type[Sensors]] = {NVIDIA: NvidiaSensors, AMD: AmdSensors, APPLE: AppleSensors}


def probe_for(device: Device) -> Probe:
    if device.on_host:
        return CpuProbe(device.cores)
    return GpuProbe(_SENSORS.get(device.vendor, Sensors)(device))
