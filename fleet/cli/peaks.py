"""`fleet peaks`."""

import logging
from contextlib import closing
from dataclasses import asdict

from fleet.agent.device_lock import DeviceLock
from fleet.agent.probes.choice import probe_for
from fleet.api.tune import box_name
from fleet.control.peaks import peaks_of, record_of
from fleet.core.text import date_text
from fleet.field import open_field
from fleet.field.codec import fetch_all, store
from fleet.field.records import PeaksRecord
from fleet.results.tables import table
from fleet.terminal.output import INTERRUPTED, print_json, show, stop_on_signals
from tuner.backends.devices import routes_for_box
from tuner.core.errors import Halted, InputError
from tuner.measure.peaks import measure_peaks
from tuner.task.roofline import Peaks

log = logging.getLogger(__name__)


def run_peaks(
    selector: str | None,
    measure: bool,
    gflops: float | None,
    bandwidth: float | None,
    url: str | None,
    as_json: bool,
) -> int:
    with closing(open_field(url)) as field:
        if measure:
            device = routes_for_box("", selector)[0]
            try:
                with (
                    stop_on_signals() as stop,
                    closing(DeviceLock(device, box_name(device))) as lock,
                ):
                    peaks = measure_peaks(
                        device, lock.scratch, probe_for(device).gauges(), stop.is_set
                    )
            except Halted:
                return INTERRUPTED
            kept = peaks.with_earlier(peaks_of(field, device.name, device.backend, device.size))
            if kept != peaks:
                log.info(
                    "It measured %.1f GFLOP/s and %.1f GB/s. What was higher before is kept.",
                    peaks.gflops,
                    peaks.gbytes_per_s,
                )
            store(field, (record := record_of(device, kept)).id, record)
        elif gflops is not None or bandwidth is not None:
            routes = routes_for_box("", selector)
            known = peaks_of(field, routes[0].name, routes[0].backend, routes[0].size)
            for way in routes:
                store(
                    field, (record := record_of(way, _given(gflops, bandwidth, known))).id, record
                )
        records = sorted(
            fetch_all(field, PeaksRecord), key=lambda r: (r.device, r.backend, r.cores)
        )
    if as_json:
        print_json(
            [
                {**{k: v for k, v in asdict(r).items() if k != "peaks"}, **asdict(r.peaks)}
                for r in records
            ]
        )
    elif records:
        show(table("~Device,Backend,>Cores,>GFLOP/s,>GB/s,From", map(_row, records)))
    else:
        log.info("No peaks yet. A search measures them, and so does: fleet peaks --measure")
    return 0


def _given(gflops: float | None, bandwidth: float | None, known: Peaks | None) -> Peaks:
    if known:
        gflops = known.gflops if gflops is None else gflops
        bandwidth = known.gbytes_per_s if bandwidth is None else bandwidth
    if gflops is None or bandwidth is None:
        raise InputError("this device has no peaks yet. Give both --gflops and --bandwidth.")
    try:
        return Peaks(gflops, bandwidth, measured=False)
    except ValueError:
        raise InputError(
            "--gflops and --bandwidth should be positive, and in billions a second."
        ) from None


def _row(record: PeaksRecord) -> list[str]:
    peaks = record.peaks
    return [
        record.device,
        record.backend,
        str(record.cores or "-"),
        f"{peaks.gflops:,.1f}",
        f"{peaks.gbytes_per_s:,.1f}",
        f"{'measured' if peaks.measured else 'set'} {date_text(record.at)}",
    ]
