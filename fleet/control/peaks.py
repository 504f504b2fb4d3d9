"""A device's peak rates. The field stores them, so twins measure them only once."""

import time
from dataclasses import replace

from fleet.field.base import Readable
from fleet.field.codec import fetch
from fleet.field.records import PeaksRecord, peaks_id
from tuner.backends.base import Device
from tuner.task.roofline import Peaks


def peaks_of(field: Readable, device: str, backend: str, cores: int) -> Peaks | None:
    record = fetch(field, PeaksRecord, peaks_id(device, backend, cores))
    return record.peaks if record else None


def over_stored(field: Readable, record: PeaksRecord) -> PeaksRecord:
    """The record, with the members that a newer Fleet has added to the stored one."""
    stored = fetch(field, PeaksRecord, record.id)
    return replace(stored, at=record.at, peaks=record.peaks) if stored else record


def record_of(device: Device, peaks: Peaks) -> PeaksRecord:
    return PeaksRecord(device.name, device.backend, device.size, time.time(), peaks)
