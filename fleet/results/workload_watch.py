"""Follows a workload while this process tunes it."""

import logging
import math
import time
from collections.abc import Callable

from fleet.control.reader import FieldReader
from fleet.core.errors import FieldError
from fleet.core.text import names_text, printable, time_text
from fleet.field.base import Field
from fleet.field.records import Progress
from fleet.results.workload import WorkloadSummary, workloads_of
from fleet.results.workload_text import progress_text

MIN_PERIOD_S = 0.5
MAX_TIME_SHARE = 0.02
RETRY_S = 60.0
LINES = 20
MAX_SILENCE_S = 300.0

log = logging.getLogger(__name__)


class WorkloadWatch:
    """A progress callback that passes on the summary of the search's workload.

    It reads the field, which has what twins and earlier runs did. That happens between steps, so it
    disturbs no timing, and takes at most 2% of the time.
    """

    def __init__(self, field: Field, show: Callable[[WorkloadSummary], None]) -> None:
        self._reader = FieldReader(field)
        self._show = show
        self._due_at = -math.inf

    def __call__(self, progress: Progress) -> None:
        if (started := time.monotonic()) < self._due_at:
            return
        try:
            workloads = workloads_of(self._reader.snapshot())
        except FieldError:  # The agent reports this, and carries on with its spool.
            self._due_at = time.monotonic() + RETRY_S
            return
        subject = progress.subject
        for each in workloads:
            here = each.device == subject.device and each.backend in (subject.backend, None)
            if here and subject.task in each.tasks:
                self._show(each)
        self._due_at = started + max(MIN_PERIOD_S, (time.monotonic() - started) / MAX_TIME_SHARE)


class WorkloadLines:
    """Logs a line for each 5% of a workload's progress, and at least one every 5 minutes."""

    def __init__(self) -> None:
        self._logged: dict[str, tuple[int, float]] = {}

    def __call__(self, workload: WorkloadSummary) -> None:
        progress, now = workload.progress, time.monotonic()
        stage = math.floor(LINES * progress.fraction)
        last_stage, last_at = self._logged.get(workload.id, (-1, now))
        if stage <= last_stage and now < last_at + MAX_SILENCE_S:
            return
        self._logged[workload.id] = stage, now
        timed = len(workload.timed)
        so_far = f"; {time_text(workload.time_ms)} so far, {timed:,} timed" if timed else ""
        facts = {"tasks": workload.tasks, "tried": progress.tried, "total": progress.total}
        facts |= {"fraction": progress.fraction, "left_s": progress.left_s}
        name = printable(names_text(workload.tasks))
        log.info("%s: %s%s", name, progress_text(workload), so_far, extra={"facts": facts})
