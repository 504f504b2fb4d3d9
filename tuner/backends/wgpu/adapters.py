"""Lists and opens wgpu's devices."""

import os
import tempfile
from functools import cache
from typing import Any

import wgpu
from wgpu.backends.wgpu_native import _api, extras

from tuner.backends.gpu.identity import APPLE, PCI_VENDORS, DeviceInfo
from tuner.core.backends import CPU
from tuner.core.errors import DeviceError

TIMESTAMPS = "timestamp-query"
# The features that a compute shader may need. Asking for all would enable experimental ones.
_WANTED = (
    "shader-f16",
    "shader-f64",
    "shader-i16",
    "shader-int64",
    "shader-float32-atomic",
    "subgroup",
)
_ORDER = "DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU"


@cache
def all_adapters() -> list[Any]:
    """The adapters, GPUs first, so that `wgpu:0` is one wherever there is one."""
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # Else Mesa prints errors.
    extras.set_instance_extras(backends=["Vulkan", "Metal"])
    adapters = wgpu.gpu.enumerate_adapters_sync()
    rank = {kind: at for at, kind in enumerate(_ORDER)}
    return sorted(adapters, key=lambda adapter: rank.get(adapter.info["adapter_type"], 2))


def open_device(index: int) -> Any:
    _api.libf.wgpuDeviceCreateShaderModule = _create_module_with_plain_loops
    try:
        adapter = all_adapters()[index]
        features = [name for name in (TIMESTAMPS, *_WANTED) if name in adapter.features]
        return adapter.request_device_sync(required_features=features)
    except (IndexError, RuntimeError, wgpu.GPUError) as error:
        raise DeviceError(f"wgpu:{index} cannot be opened: {error}") from None


def _create_module_with_plain_loops(device: Any, descriptor: Any) -> Any:
    """By default wgpu adds a counter to every loop, which would be timed with the kernel.

    Bounds checks stay on. An endless loop is ended with its worker. wgpu-py has no option for this.
    """
    checks = _api.lib.WGPUShaderRuntimeChecks_BoundsChecks
    return _api.libf.wgpuDeviceCreateShaderModuleTrusted(device, descriptor, checks)


def tick_s(device: Any) -> float:
    """The period of the device's timestamps. wgpu-py has no call of its own for this."""
    return float(_api.libf.wgpuQueueGetTimestampPeriod(device.queue._internal)) / 1e9


def driver_of(info: Any) -> str:
    return f"{info['backend_type']} {info['description']}".strip()


def survey() -> list[DeviceInfo]:
    return [
        DeviceInfo(
            name=info["device"],
            vendor=_vendor(info),
            driver=driver_of(info),
            pci_ids=[info["vendor_id"], info["device_id"]],
            integrated=info["adapter_type"] == "IntegratedGPU",
        )
        for info in (adapter.info for adapter in all_adapters())
    ]


def _vendor(info: Any) -> str:
    if info["adapter_type"] == "CPU":
        return CPU
    return APPLE if "Apple" in info["device"] else PCI_VENDORS.get(info["vendor_id"], "other")
