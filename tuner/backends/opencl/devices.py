"""Lists and opens OpenCL devices. Import `cl` from here, since its settings must come first."""

import os
import tempfile
import warnings
from contextlib import suppress
from typing import Any

# Caches would fill the user's home with every config. PoCL's goes with the scratch folder.
os.environ |= {"PYOPENCL_NO_CACHE": "1", "POCL_CACHE_DIR": f"{tempfile.gettempdir()}/pocl"}
os.environ["CUDA_CACHE_DISABLE"] = "1"  # A cached build has no log, and so no statistics.

import pyopencl as cl

from tuner.backends.gpu.identity import APPLE, PCI_VENDORS, DeviceInfo
from tuner.core.backends import CPU
from tuner.core.errors import DeviceError

__all__ = ["AMD_EXTENSION", "NVIDIA_EXTENSION", "cl", "open_device", "survey"]

AMD_EXTENSION = "cl_amd_device_attribute_query"
NVIDIA_EXTENSION = "cl_nv_device_attribute_query"

warnings.simplefilter("ignore", cl.CompilerWarning)


def all_devices() -> list[Any]:
    """GPUs first, so that `opencl:0` is one wherever there is one."""
    devices, faults = [], []
    for platform in _platforms():
        try:
            devices += platform.get_devices()
        except cl.Error as error:
            if error.code != cl.status_code.DEVICE_NOT_FOUND:
                faults.append(f"{platform.name}: {error}")
    if faults and not devices:
        raise DeviceError("; ".join(faults))
    return sorted(devices, key=lambda device: bool(device.type & cl.device_type.CPU))


def _platforms() -> list[Any]:
    try:
        return list(cl.get_platforms())
    except cl.Error as error:
        if error.code == cl.status_code.PLATFORM_NOT_FOUND_KHR:
            return []
        raise DeviceError(str(error)) from None


def open_device(index: int) -> tuple[Any, Any]:
    """The device and a context on it."""
    try:
        device = all_devices()[index]
        return device, cl.Context([device])
    except (IndexError, cl.Error) as error:
        raise DeviceError(f"opencl:{index} cannot be opened: {error}") from None


def survey() -> list[DeviceInfo]:
    return [
        DeviceInfo(
            name=device.name.strip(),
            vendor=_vendor(device),
            driver=f"{device.platform.name} {device.driver_version}",
            memory_bytes=device.global_mem_size,
            units=device.max_compute_units,
            pci=_address(device),
            pci_ids=[device.vendor_id],
            integrated=_is_integrated(device),
        )
        for device in all_devices()
    ]


def _vendor(device: Any) -> str:
    if device.type & cl.device_type.CPU:
        return CPU
    return APPLE if "Apple" in device.vendor else PCI_VENDORS.get(device.vendor_id, "other")


def _is_integrated(device: Any) -> bool:
    with suppress(cl.Error, AttributeError):
        return bool(device.host_unified_memory)
    return False


def _address(device: Any) -> str:
    """By each vendor's own extension: pyopencl does not read the standard one."""
    with suppress(cl.Error, AttributeError):
        if NVIDIA_EXTENSION in device.extensions:
            domain, slot = device.pci_domain_id_nv, device.pci_slot_id_nv
            return f"{domain:04x}:{device.pci_bus_id_nv:02x}:{slot >> 3:02x}.{slot & 7}"
    with suppress(cl.Error, AttributeError):
        if AMD_EXTENSION in device.extensions:
            at = device.topology_amd
            return f"0000:{at.bus & 0xFF:02x}:{at.device & 0xFF:02x}.{at.function}"
    return ""
