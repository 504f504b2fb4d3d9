"""Predicts a config for a shape, from the winners of the shapes that a device has tuned."""

from collections.abc import Sequence
from functools import cache

from fleet.control.bans.scope import allowed, rules_for
from fleet.control.reader import FieldReader, valid_winner
from fleet.field.base import Field
from fleet.field.records import Ban, Progress, Subject, WinnerRecord
from tuner.backends.base import Device
from tuner.core.config import Config, Shape, key_of
from tuner.core.trial import Status
from tuner.interop.nearest import ShapeIndex
from tuner.space.expression import Rule
from tuner.task.task import Task


class Neighbours:
    """The winners of one kernel on one device. The task need not have been submitted."""

    def __init__(self, field: Field, task: Task, device: Device) -> None:
        self._task, self._device, self._reader = task, device, FieldReader(field)
        here = task.name, task.kernel_digest(device.backend), device.name, device.backend
        needed, known = set(task.needed_variables), set(task.variables)

        def is_here(subject: Subject) -> bool:
            same = (subject.task, subject.kernel, subject.device, subject.backend) == here
            return same and subject.cores == device.size and needed <= subject.shape.keys() <= known

        self._bans = self._reader.records(Ban)
        self._searches: dict[str, list[str]] = {}
        for subject in filter(is_here, (each.subject for each in self._reader.records(Progress))):
            self._searches.setdefault(key_of(subject.shape), []).append(subject.key)
        winners = [each for each in self._reader.records(WinnerRecord) if is_here(each.subject)]
        self._winners = sorted(winners, key=lambda record: -record.at)
        self._defaults = task.spec.defaults
        self._index = ShapeIndex([self._defaults | each.subject.shape for each in self._winners])
        self._is_valid = cache(lambda at: valid_winner(task, self._winners[at], self._bans, None))

    def nearest(self, shape: Shape, limits: Sequence[Rule]) -> WinnerRecord | None:
        """The nearest shape's winner, of those that are allowed and have not failed at this one."""
        task, device = self._task, self._device
        bans = rules_for(self._bans, task.name, device.name, shape)
        space = allowed(task.space(device.backend, shape).restricted(limits), bans)
        refused = set()
        for at in self._index.nearest_first(self._defaults | shape):
            if (key := key_of(config := self._winners[at].winner.config)) in refused:
                continue
            if config not in space or self._has_failed(config, shape):
                refused.add(key)
            elif self._is_valid(at):
                return self._winners[at]
        return None

    def _has_failed(self, config: Config, shape: Shape) -> bool:
        records = (self._reader.trial_of(s, config) for s in self._searches.get(key_of(shape), ()))
        return any(r and r.trial.status not in (Status.OK, Status.CONTENDED) for r in records)
