"""AMD's GPUs, through sysfs and procfs: amd-smi can be blank where these are right."""

import re
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from fleet.agent.probes import Load, first_number, number_in
from fleet.agent.probes.gpu import Rates, Reading, Sensors, Users, own_pids
from tuner.backends.base import Device
from tuner.backends.gpu.identity import addresses_of

SCAN_EVERY_S = 5.0
# In gpu_metrics, by its version: where the throttle bits lie, or the counts of time throttled.
_STATUS_AT = {(1, 3): 112, (2, 2): 120, (2, 3): 120, (2, 4): 120}
_COUNTS_AT = {(3, 0): (228, 244, 248, 252)}
_BY_HEAT = 0xFFFF << 32
_UNSET = 2**64 - 1


class AmdSensors(Sensors):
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
        """On an APU it takes in the CPU."""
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
        """By heat. Running into the power limit is how these chips set their clock."""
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
    """None if it does not have this card open. Several descriptors may be one client."""
    clients = {}
    for file in files:
        with suppress(OSError):
            fields = dict(
                re.findall(r"^drm-([\w-]+):\s*(\S+)", file.read_text(errors="replace"), re.M)
            )
            if fields.get("pdev") == address:
                times = (fields.get(f"engine-{engine}", "") for engine in ("gfx", "compute"))
                clients[fields.get("client-id")] = sum(int(t) for t in times if t.isdecimal())
    return sum(clients.values()) / 1e9 if clients else None
