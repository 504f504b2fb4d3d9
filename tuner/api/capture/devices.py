"""The device that a call's arrays are on, by the names that Fleet has for it."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from tuner.backends.gpu.identity import AMD, NVIDIA, DeviceInfo, device_of
from tuner.backends.python.arrays import is_tensor
from tuner.backends.python.packages import is_interpreting
from tuner.core.backends import CPU
from tuner.core.cpu_model import cpu_model
from tuner.core.errors import InputError


def device_of_call(arguments: Mapping[str, Any], is_triton: bool) -> tuple[str, str]:
    """Its `--device`, and its model. Triton's interpreter runs on the CPU, whatever the tensors."""
    places = (each.device for each in arguments.values() if is_tensor(each) and not each.is_cpu)
    place = next(places, None)
    if is_interpreting() if is_triton else place is None:
        return CPU, cpu_model()
    if place is not None and place.type != "cuda":
        raise InputError(f"its tensors are on {place}, and Fleet reaches only CUDA and ROCm.")
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available():
        raise InputError("torch has no GPU here.")
    return _gpu(torch.cuda.current_device() if place is None else place.index)


def is_capturing_a_graph() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


@cache
def _gpu(index: int) -> tuple[str, str]:
    torch = sys.modules["torch"]
    about = torch.cuda.get_device_properties(index)
    backend, vendor = ("hip", AMD) if torch.version.hip else ("cuda", NVIDIA)
    pci = f"{about.pci_domain_id:04x}:{about.pci_bus_id:02x}:{about.pci_device_id:02x}.0"
    seen = DeviceInfo(about.name, vendor, "", arch=getattr(about, "gcnArchName", ""), pci=pci)
    device = device_of(backend, index, seen)
    return device.selector, device.name
