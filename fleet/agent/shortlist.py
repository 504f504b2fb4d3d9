"""Measures a device's peaks, and shortlists the configs that the roofline ranks best."""

import logging
import time
from collections.abc import Sequence

from fleet.agent.hardware import Setup
from fleet.agent.link import Link
from fleet.control.peaks import peaks_of
from fleet.field.records import PeaksRecord, Subject
from tuner.core.errors import DeviceError, InputError
from tuner.core.trial import Trial
from tuner.isolate.child import Halt
from tuner.space.expression import Rule
from tuner.task.roofline import Peaks, Roofline, Shortlist
from tuner.task.task import Task

log = logging.getLogger(__name__)


def shortlist_for(
    link: Link, task: Task, subject: Subject, setup: Setup, bans: Sequence[Rule], halt: Halt
) -> list[Rule]:
    """The rules that keep only the shortlist, if the task asks for one.

    It measures missing peaks even without a shortlist, because winners are shown against them.
    """
    model, fraction = Roofline(task, subject.backend, subject.shape), task.spec.search.keep_fraction
    peaks = None
    if model.scores:
        known = peaks_of(link, subject.device, subject.backend, subject.cores)
        peaks = known or _measure(link, subject, setup, halt, None)
    if fraction == 1:
        return []
    if peaks is None:
        log.warning("%s has no scores on %s, so every config is kept.", task.name, subject.where)
        return []
    space = setup.space.restricted(bans)
    return [Shortlist(space, lambda config: model.score_ms(config, peaks), model.names, fraction)]


def review_peaks(
    link: Link, task: Task, subject: Subject, setup: Setup, best: Trial, halt: Halt
) -> None:
    """Measures the peaks again if the best config beats them, since they may be wrong."""
    peaks = peaks_of(link, subject.device, subject.backend, subject.cores)
    roof = Roofline(task, subject.backend, subject.shape).roof(best.config, best.time_ms, peaks)
    if peaks and peaks.measured and roof and roof.suspect:
        _measure(link, subject, setup, halt, peaks)


def _measure(
    link: Link, subject: Subject, setup: Setup, halt: Halt, earlier: Peaks | None
) -> Peaks | None:
    if setup.measure_peaks is None:
        return None
    why = "again, as the best config beats them" if earlier else "once"
    log.info("Measuring the peaks of %s, %s.", subject.where, why)
    try:
        peaks = setup.measure_peaks(halt).with_earlier(earlier)
    except (DeviceError, InputError) as error:
        log.warning("Could not measure the peaks: %s", error)
        return None
    record = PeaksRecord(subject.device, subject.backend, subject.cores, time.time(), peaks)
    link.store(record.id, record)
    return peaks
