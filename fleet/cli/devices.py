"""`fleet devices`."""

import time
from dataclasses import asdict

from fleet.agent.probes import Load
from fleet.agent.probes.choice import probe_for
from fleet.core.text import size_text
from fleet.field.records import where_of
from fleet.results.exports.header import identifier_of
from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import print_json, show
from tuner.backends import COMMAND, GPU_BACKENDS
from tuner.backends.base import Device
from tuner.backends.c.compiler import find_compiler
from tuner.backends.devices import find_device, ranked
from tuner.backends.survey import VARIABLE, Found, enabled_backends, survey
from tuner.core.errors import InputError

WATCH_S = 0.3


def show_devices(as_json: bool) -> None:
    """In the order in which an agent would take them."""
    enabled = [name for name in enabled_backends() if name in GPU_BACKENDS]
    found = survey(enabled)
    devices = [[way for way in routes if way.backend != COMMAND] for routes in ranked(found)]
    probes = [probe_for(ways[0]) for ways in devices]
    time.sleep(WATCH_S)
    loads = [probe.load() for probe in probes]
    off = (name for name in GPU_BACKENDS if name not in enabled)
    found += [Found(name, [], f"{VARIABLE} leaves it out", "Add it there.") for name in off]
    lacking = [each for each in [_c(), *found] if each.problem]
    if as_json:
        print_json(
            {
                "devices": list(map(_document, devices, loads)),
                "unavailable": [
                    {"backend": each.backend, "problem": each.problem, "remedy": each.remedy}
                    for each in lacking
                ],
            }
        )
        return
    headers = "--device,~Device,~Size,>Busy,>Memory,>Heat,>Power,>Clock"
    show(table(headers, map(_row, devices, loads)))
    if lacking:
        rows: list[list[Cell]] = []
        for each in lacking:
            rows += [plain(each.backend, "bold"), each.problem], ["", plain(each.remedy, "yellow")]
        show("", table("Backend,~Why it cannot start", rows))


def _c() -> Found:
    try:
        find_compiler()
    except InputError as error:
        problem, _, remedy = str(error).partition(". ")
        return Found("c", [], problem, remedy)
    return Found("c")


def _document(ways: list[Device], load: Load) -> dict[str, object]:
    device = ways[0]
    return {
        "device": device.name,
        "selectors": [way.selector for way in ways],
        "backends": [way.backend for way in ways],
        "vendor": device.vendor,
        "arch": device.arch or None,
        "software": device.software,
        "cores": device.size or None,
        "memory_bytes": device.memory_bytes,
        "driver": device.driver or None,
        "ids": device.ids,
        "load": asdict(load),
    }


def _row(ways: list[Device], load: Load) -> list[Cell]:
    def shown(value: float | None, form: str) -> str:
        return "?" if value is None else form.format(value)

    device = ways[0]
    kind = "software, on the CPU" if device.software else device.arch.partition(":")[0]
    return [
        plain(" ".join(way.selector for way in ways), "bold"),
        device.name + f" ({kind})" * (kind not in ("", device.name)),
        size_text(device),
        shown(load.busy, "{:.0%}"),
        shown(load.memory, "{:.0%}"),
        shown(load.temperature_c, "{:.0f} °C"),
        shown(load.power_w, "{:.0f} W"),
        shown(load.clock_mhz, "{:.0f} MHz") + ", throttled" * bool(load.throttled),
    ]


def show_macro(selector: str, as_json: bool) -> None:
    device = find_device(selector)
    macro = f"FLEET_DEVICE_{identifier_of(where_of(device.name, device.backend))}"
    print_json({"device": device.name, "macro": macro}) if as_json else show(macro)
