"""Feeds a task's trials from the field to its model, and keeps a forecast for each shape."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from random import Random

from fleet.agent.basins import group_of
from fleet.agent.listings import Listings
from fleet.agent.services import Services
from fleet.agent.work import Work
from fleet.control.bans.scope import allowed, rules_for
from fleet.control.tasks import task_of
from fleet.field.codec import PAGE, decode_all
from fleet.field.records import Subject, TrialRecord
from tuner.core.activity import counting
from tuner.core.config import Config, key_of
from tuner.core.errors import Halted, InputError
from tuner.core.trial import Status, Trial
from tuner.isolate.child import Halt
from tuner.space.space import Space
from tuner.strategies.model.workload import FIRST_GAIN, Forecast, Series, Target, WorkloadModel
from tuner.task.task import Task

# The searches that are read between two trials, of this device's shapes and of all others.
MAX_READS = 64
MAX_FIRST_PAGES = 48
# Each fit takes one step in the model's parameters, so a single prediction takes several.
FITS_FOR_ONE = 3


@dataclass(eq=False)
class ShapeState:
    """What is known of one shape on this device.

    `cost` is the best, or a guess. `gain` is the share of it that the next trial is expected to
    take off. A `stale` shape has had a trial or a ban since its forecast. `timing_s` is how long
    timing a config takes, and `sample_s` one sample of the best.
    """

    work: Work
    series: Series
    cost: float | None = None
    gain: float = FIRST_GAIN
    measured: bool = False
    stale: bool = True
    news_seen: int = -1
    timing_s: float | None = None
    sample_s: float = 0.0
    target: Target | None = None
    forecast: Forecast | None = None

    @property
    def tried(self) -> int:
        return len(self.series.costs)


@dataclass(eq=False)
class _Source:
    """A search's log. `state` is set if it is this device's search of one of the run's shapes."""

    key: str
    series: Series
    state: ShapeState | None
    cursor: int = 0


class Forecaster:
    """The model of one task's run on this device. Its properties may raise `InputError`.

    `news` counts the results that it has learned. `build_share` is as in `Target`.
    """

    def __init__(self, services: Services, works: Sequence[Work]) -> None:
        self._services = services
        self._works = works
        self._submission = submission = works[0].submission
        self._shares = submission.settings.get("model", {}).get("peers") != 0
        self._sources: dict[str, _Source] = {}
        self._unread: dict[_Source, None] = {}
        self._others: dict[Series, _Source] = {}
        self._serial = 0
        self.listings = Listings(services.link, submission.name)
        self.news = 0
        self.build_share = 0.0

    @cached_property
    def task(self) -> Task:
        return task_of(self._services.link, self._submission)

    @cached_property
    def states(self) -> dict[str, ShapeState]:
        """Each shape's state, by its group."""
        return {work.group: ShapeState(work, self._series(work.subject)) for work in self._works}

    def read(self, halt: Halt, everything: bool = False) -> None:
        """Reads the new trials of this device's shapes. Others are read when a fit needs them."""
        for subject in counting("Finding searches", self.listings.changed_since(self._serial)):
            if subject.key not in self._sources:
                self._sources[subject.key] = self._source_of(subject, halt)
            self._unread[self._sources[subject.key]] = None
        self._serial = self.listings.serial
        own = (source for source in self._unread if source.state)
        for source in list(own if everything else islice(own, MAX_READS)):
            while not halt() and self._read_page(source):
                pass
            if halt():
                raise Halted

    def search_keys(self) -> dict[str, str]:
        return {each.state.work.key: each.key for each in self._sources.values() if each.state}

    def add(self, state: ShapeState, trial: Trial) -> None:
        """Takes a trial of one of the run's shapes. Taking it twice is harmless."""
        if not self._add(state.series, trial):
            return
        state.stale = True
        if trial.cost is None:
            state.gain = state.gain if state.measured else FIRST_GAIN * _hope(state)
            return
        if not state.measured or trial.cost < (state.cost or math.inf):
            state.cost, state.sample_s, state.measured = trial.cost, trial.sample_s, True
        if state.forecast is None:
            state.gain = FIRST_GAIN / state.tried
        seconds = trial.rung_costs_s.get("timing", 0.0)
        state.timing_s = (seconds + (state.timing_s or seconds)) / 2

    def set_space(self, state: ShapeState, space: Space | None) -> None:
        """Gives the configs that the shape may try. With None, they are worked out again."""
        state.target = None if space is None else Target(state.series, space)
        state.stale = state.stale or space is None

    def refresh(self, focus: ShapeState, leaders: Sequence[ShapeState] = ()) -> None:
        """Fits the model around the focus, and renews the forecasts of the shapes near it."""
        model, by_series = self._model, self._by_series
        near, others = [], []
        if self._shares:
            near = [by_series[each] for each in model.nearest(focus.series, list(by_series))]
            near.sort(key=lambda state: state not in leaders)
            others = model.nearest(focus.series, [each for each in by_series if each.costs])
            others += self._nearest_others(focus)
        states = list(dict.fromkeys([focus, *near]))
        is_built = partial(self._services.hardware.is_built, self._submission.name)
        forecasts = model.forecast(list(map(self._target, states)), others, is_built)
        for state in states:
            state.stale, state.news_seen = False, self.news
        for state, forecast in zip(states, forecasts, strict=False):
            state.forecast, state.measured = forecast, forecast.measured
            state.cost, state.gain = forecast.cost, forecast.gain * _hope(state)

    def candidates(self, state: ShapeState) -> Iterator[tuple[Config, float]]:
        """The shape's next configs with their promises, best first. None without a forecast."""
        if state.forecast:
            yield from self._model.configs(self._target(state), state.forecast)

    def predicted_best(self, space: Space, halt: Halt) -> Config | None:
        """For a run of one shape: the config that the task's other shapes predict, if any."""
        subject = self._works[0].subject
        if all(each.shape == subject.shape for each in self.listings.changed_since()):
            return None
        (state,) = self.states.values()
        self.read(halt)
        self.set_space(state, space)
        for _ in range(FITS_FOR_ONE):
            self.refresh(state)
        return next((config for config, _ in self.candidates(state)), None)

    @cached_property
    def _model(self) -> WorkloadModel:
        task, subject = self.task, self._works[0].subject
        rng = Random(key_of([self._submission.seed, self._services.salt]))
        return WorkloadModel(task.space(subject.backend, subject.shape), task.variables, rng)

    @cached_property
    def _by_series(self) -> dict[Series, ShapeState]:
        return {state.series: state for state in self.states.values()}

    def _series(self, subject: Subject, toolchain: str = "") -> Series:
        sizes = subject.shape
        with suppress(InputError):  # Another version's shape may lack a variable.
            sizes = self.task.sizes(sizes)
        measured_on = subject.device, subject.backend, subject.cores, subject.kernel, toolchain
        return self._model.series(sizes, measured_on)

    def _source_of(self, subject: Subject, halt: Halt) -> _Source:
        state = self.states.get(group_of(subject))
        if state and subject.key == self._key_here(state.work, halt):
            return _Source(subject.key, state.series, state)
        source = _Source(subject.key, self._series(subject, "another" if state else ""), None)
        self._others[source.series] = source
        return source

    def _key_here(self, work: Work, halt: Halt) -> str | None:
        """The key of the work's search with this box's toolchain. Its job reports any error."""
        set_up = partial(self._services.hardware.set_up, self.task, work.subject.shape, work.device)
        with suppress(InputError), closing(set_up(halt)) as setup:
            return setup.key
        return None

    def _nearest_others(self, focus: ShapeState) -> list[Series]:
        """The nearest searches of other devices, versions and shapes, with their new trials."""
        nearest = self._model.nearest(focus.series, list(self._others))
        unread = (source for each in nearest if (source := self._others[each]) in self._unread)
        for source in islice(unread, MAX_FIRST_PAGES):
            self._read_page(source)
        return nearest

    def _read_page(self, source: _Source) -> bool:
        """Returns whether there may be more."""
        link = self._services.link
        page = link.read(source.key, source.cursor, PAGE)
        # Without the field, the spool has at least this box's own trials.
        bodies = link.read_spool(source.key, 0, PAGE) if page is None else page
        page = page or []
        source.cursor += len(page)
        for record in decode_all(TrialRecord, bodies):
            if source.state:
                self.add(source.state, record.trial)
            else:
                self._add(source.series, record.trial)
        if len(page) < PAGE:
            del self._unread[source]
        return len(page) == PAGE

    def _add(self, series: Series, trial: Trial) -> bool:
        counts = trial.status is not Status.CONTENDED
        is_news = counts and self._model.add(series, trial.config, trial.cost)
        self.news += is_news
        return is_news

    def _target(self, state: ShapeState) -> Target:
        if state.target is None:
            services, subject = self._services, state.work.subject
            space = services.hardware.space(self.task, subject.shape, state.work.device)
            bans = rules_for(services.heartbeat.bans, subject.task, subject.device, subject.shape)
            state.target = Target(state.series, allowed(space, bans))
        state.target.build_share = self.build_share
        return state.target


def _hope(state: ShapeState) -> float:
    """The factor on a shape's gain. It falls with each failure while nothing works there."""
    return 1.0 if state.measured else 1 / (1 + state.tried) ** 2
