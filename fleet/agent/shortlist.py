"""The roofline's part in opening a search: the device's peaks, and the configs worth measuring."""

import logging
import time
from collections.abc import Sequence

from fleet.agent.hardware import Setup
from fleet.agent.link import Link
from fleet.field.records import PeaksRecord, Subject
from fleet.peaks import peaks_of
from tuner.errors import DeviceError, InputError
from tuner.measure.child import Halt
from tuner.roofline.model import Model, Peaks
from tuner.roofline.ranking import Shortlist
from tuner.space.exclusion import Rule
from tuner.task.task import Task

log = logging.getLogger(__name__)


def shortlist_for(
    link: Link, task: Task, subject: Subject, setup: Setup, bans: Sequence[Rule], halt: Halt
) -> list[Rule]:
    """Peaks are measured also where all are kept, since winners are shown against them."""
    model, fraction = Model(task, subject.backend, subject.shape), task.spec.search.keep_fraction
    peaks = _peaks(link, subject, setup, halt) if model.scores else None
    if fraction == 1:
        return []
    if peaks is None:
        log.warning("%s has no scores on %s, so every config is kept.", task.name, subject.where)
        return []
    space = setup.space.restricted(bans)
    return [Shortlist(space, lambda config: model.score_ms(config, peaks), model.names, fraction)]


def _peaks(link: Link, subject: Subject, setup: Setup, halt: Halt) -> Peaks | None:
    where = subject.device, subject.backend, subject.cores
    if (known := peaks_of(link, *where)) or setup.measure_peaks is None:
        return known
    log.info("Measuring the peaks of %s, once.", subject.where)
    try:
        record = PeaksRecord(*where, time.time(), setup.measure_peaks(halt))
    except (DeviceError, InputError) as error:
        log.warning("No roofline for now: %s", error)
        return None
    link.store(record.id, record)
    return record.peaks
