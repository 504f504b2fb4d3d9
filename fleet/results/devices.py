"""Devices and their peaks, as tables and JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from rich.table import Table

from fleet.agent.probes import Load
from fleet.core.text import date_text, size_text
from fleet.field.records import PeaksRecord
from fleet.results.documents import Document
from fleet.results.tables import Cell, plain, table
from tuner.backends.base import Device


def device_document(routes: list[Device], load: Load) -> Document:
    """`routes` is one physical device, as each backend sees it."""
    device = routes[0]
    return {
        "device": device.name,
        "selectors": list(dict.fromkeys(route.selector for route in routes)),
        "backends": [route.backend for route in routes],
        "vendor": device.vendor,
        "arch": device.arch or None,
        "software": device.software,
        "cores": device.size or None,
        "memory_bytes": device.memory_bytes,
        "driver": device.driver or None,
        "ids": device.ids,
        "load": asdict(load),
    }


def devices_table(devices: list[list[Device]], loads: list[Load]) -> Table:
    def shown(value: float | None, form: str) -> str:
        return "?" if value is None else form.format(value)

    def row(routes: list[Device], load: Load) -> list[Cell]:
        device = routes[0]
        kind = "software, on the CPU" if device.software else device.arch.partition(":")[0]
        return [
            plain(" ".join(dict.fromkeys(route.selector for route in routes)), "bold"),
            device.name if kind in ("", device.name) else f"{device.name} ({kind})",
            size_text(device),
            shown(load.busy, "{:.0%}"),
            shown(load.memory, "{:.0%}"),
            shown(load.temperature_c, "{:.0f} °C"),
            shown(load.power_w, "{:.0f} W"),
            shown(load.clock_mhz, "{:.0f} MHz") + (", throttled" if load.throttled else ""),
        ]

    return table(
        "--device,~Device,~Size,>Busy,>Memory,>Heat,>Power,>Clock", map(row, devices, loads)
    )


def peaks_document(record: PeaksRecord) -> Document:
    return {k: v for k, v in asdict(record).items() if k != "peaks"} | asdict(record.peaks)


def peaks_table(records: Sequence[PeaksRecord]) -> Table:
    rows = (
        [
            record.device,
            record.backend,
            str(record.cores or "-"),
            f"{record.peaks.gflops:,.1f}",
            f"{record.peaks.gbytes_per_s:,.1f}",
            f"{'measured' if record.peaks.measured else 'set'} {date_text(record.at)}",
        ]
        for record in records
    )
    return table("~Device,Backend,>Cores,>GFLOP/s,>GB/s,From", rows)
