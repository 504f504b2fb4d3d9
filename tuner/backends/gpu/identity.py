"""Gives a GPU the same name and ids, whichever backend reports it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.backends.base import Device
from tuner.backends.cpu import cpu_device
from tuner.core.backends import CPU

NVIDIA, AMD, APPLE = "nvidia", "amd", "apple"
PCI_VENDORS = {0x10DE: NVIDIA, 0x1002: AMD, 0x106B: APPLE, 0x8086: "intel"}
# Only CUDA reports the last level. AMD's, behind its L2, is up to this size on a consumer card.
ASSUMED_CACHE_BYTES = 128 * 2**20
_ADDRESS = re.compile(r"([0-9a-f]+):([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])")


@dataclass(frozen=True)
class DeviceInfo:
    """What a backend's survey says of a device. Whatever it does not know is empty or 0."""

    name: str
    vendor: str
    driver: str
    memory_bytes: int = 0
    cache_bytes: int = 0
    units: int = 0
    arch: str = ""
    pci: str = ""
    pci_ids: list[int] | None = None
    """The vendor's, and the model's if known, from a backend that gives no address."""
    uuid: str = ""
    integrated: bool = False


def device_of(backend: str, index: int, seen: DeviceInfo, root: Path = Path("/")) -> Device:
    host = replace(cpu_device(), selector=f"{backend}:{index}", backend=backend, index=index)
    if seen.vendor == CPU:
        return replace(host, driver=seen.driver)
    # Without an address, it may be either of two identical cards, so it occupies both.
    addresses = [pci_address(seen.pci)] if seen.pci else _addresses_of(seen.pci_ids, root)
    name = (_gfx_of(addresses[0], root) if addresses else None) or _model(seen)
    locations = addresses or [re.sub(r"\W+", "-", name.lower())]
    return replace(
        host,
        name=name,
        vendor=seen.vendor,
        ids=[f"gpu-{each}" for each in ([seen.uuid] if " MIG " in name else locations)],
        cache_bytes=seen.cache_bytes or ASSUMED_CACHE_BYTES,
        memory_bytes=seen.memory_bytes or host.memory_bytes,
        arch=seen.arch,
        units=seen.units,
        uuid=seen.uuid,
        driver=seen.driver,
        integrated=seen.integrated,
    )


def pci_address(text: str) -> str:
    """The address in sysfs's format. NVIDIA's tools write capitals and an 8-digit domain."""
    if not (found := _ADDRESS.search(text.lower())):
        return text
    return f"{int(found[1], 16):04x}:{found[2]}:{found[3]}.{found[4]}"


def addresses_of(device: Device) -> list[str]:
    return [found[0] for id in device.ids if (found := _ADDRESS.search(id))]


def _gfx_of(address: str, root: Path) -> str | None:
    """An AMD GPU's architecture according to Linux, which ignores HSA_OVERRIDE_GFX_VERSION."""
    versions = {}
    for file in sorted(root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")):
        with suppress(OSError, ValueError, KeyError):
            pairs = map(str.split, file.read_text().splitlines())
            properties = {name: int(value) for name, value in pairs}
            if properties["gfx_target_version"]:
                card = root / f"sys/class/drm/renderD{properties['drm_render_minor']}/device"
                versions[card.resolve(strict=True).name] = properties["gfx_target_version"]
    version = versions.get(address)
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _model(seen: DeviceInfo) -> str:
    found = re.search(r"gfx[0-9a-f]+", f"{seen.arch} {seen.name}".lower())
    if seen.vendor == AMD and found:
        return found[0]
    # Mesa adds its driver in brackets, and Vulkan says "NVIDIA Tegra NVIDIA GB10".
    name = " ".join(re.sub(r"\(.*?\)", " ", seen.name).split())
    if seen.vendor == APPLE:  # Its CPU has the same name.
        return f"{name} GPU"
    return "NVIDIA " + name.rpartition("NVIDIA ")[2] if seen.vendor == NVIDIA else name


def _addresses_of(ids: list[int] | None, root: Path) -> list[str]:
    found = []
    for folder in sorted(root.glob("sys/bus/pci/devices/*")) if ids else []:
        with suppress(OSError, ValueError):
            own = [int((folder / name).read_text(), 16) for name in ("vendor", "device")]
            if own == ids or (own[:1] == ids and any(folder.glob("drm/renderD*"))):
                found.append(folder.name)
    return found
