"""Loads what the current view needs beyond a frame. This reads trials, so it can be slow."""

from dataclasses import dataclass, field

from fleet.control.bans.scope import rules_for
from fleet.control.reader import FieldReader
from fleet.field.base import Field
from fleet.field.records import Progress, TrialRecord
from fleet.results.matrix import MatrixRow, row_of
from tui.data.frames import Frame, Scope
from tui.data.heat import Axes, HeatMap, HeatMapBuilder
from tui.data.trials import TrialCache, TrialFilter, TrialSummary
from tuner.core.config import Config, key_of
from tuner.core.errors import InputError
from tuner.core.trial import Status

MAX_MATRIX_DEVICES = 40
MAX_MATRIX_WINNERS = 8


@dataclass(frozen=True)
class ViewQuery:
    """What the current view needs. `scope` is a scope's key, and `winner` is a search's key."""

    view: str
    scope: str = ""
    device: str | None = None
    axes: Axes | None = None
    text: str = ""
    sort: str = "When"
    reverse: bool = False
    winner: str = ""


@dataclass(frozen=True)
class ViewData:
    """The result of a query. `left_out` counts older trials not read. `origins` is per search."""

    query: ViewQuery
    heat: HeatMap | None = None
    trials: TrialSummary | None = None
    left_out: int = 0
    origins: dict[str, TrialRecord | None] = field(default_factory=dict)
    matrix: list[MatrixRow] = field(default_factory=list)


class ViewLoader:
    def __init__(self, source: Field) -> None:
        self._reader = FieldReader(source)
        self.trial_cache = TrialCache(source)
        self._builder: tuple[object, HeatMapBuilder] | None = None
        self._found: dict[tuple[str, str], tuple[TrialRecord | None, int]] = {}
        self._filter: TrialFilter | None = None
        self._tried: dict[str, int] = {}
        self._last: tuple[object, ViewData] | None = None

    def load(self, query: ViewQuery, frame: Frame) -> ViewData:
        """Answers a query. Returns the same object as before if its inputs have not changed."""
        scope = next((each for each in frame.scopes if each.key == query.scope), None)
        every = scope.searches if scope else []
        searches = [each for each in every if query.device in (None, each.subject.device)]
        version = scope and scope.submission.version
        inputs = query, version, searches, frame.bans, frame.snapshot.winners
        if self._last is None or self._last[0] != inputs:
            try:
                self._last = inputs, self._load(query, frame, scope, searches)
            except InputError:  # The task's rules cannot be evaluated here.
                self._last = inputs, ViewData(query)
        return self._last[1]

    def _load(
        self, query: ViewQuery, frame: Frame, scope: Scope | None, searches: list[Progress]
    ) -> ViewData:
        if query.view == "winners":
            return self._winners(query, frame)
        if scope is None or query.view not in ("field", "trials"):
            return ViewData(query)
        if (task := self._reader.readable_task(scope.submission)) is None:
            return ViewData(query)
        searches = [search for search in searches if search.subject.backend in task.spec.kernel]
        rows = self.trial_cache.rows(task, searches)
        left_out = max(0, sum(search.tried for search in searches) - len(rows))
        if query.view == "trials":
            kept, inputs = self._filter, (query.text, query.sort, query.reverse)
            if kept is None or kept.source is not rows or kept.inputs != inputs:
                kept = self._filter = TrialFilter(rows, *inputs)
            return ViewData(query, trials=kept.summary(), left_out=left_out)
        backend = searches[0].subject.backend if searches else next(iter(task.spec.kernel))
        key = scope.submission.version, scope.key, backend
        if self._builder is None or self._builder[0] != key:
            self._builder = key, HeatMapBuilder(task.space(backend, scope.shape), task.basin_knobs)
        bans = [row.ban for row in frame.bans]
        devices = [search.subject.device for search in searches] or [query.device or ""]
        common = set.intersection(*({*rules_for(bans, task.name, d, scope.shape)} for d in devices))
        heat = self._builder[1].build(query.axes, rows, sorted(common), len(searches))
        return ViewData(query, heat=heat, left_out=left_out)

    def _winners(self, query: ViewQuery, frame: Frame) -> ViewData:
        winners = frame.snapshot.winners
        self._tried = {s.subject.key: s.tried for scope in frame.scopes for s in scope.searches}
        origins = {v.subject.key: self._trial_of(v.subject.key, v.winner.config) for v in winners}
        matrix = []
        if chosen := next((v for v in winners if v.subject.key == query.winner), None):
            place = chosen.subject.task, chosen.subject.shape
            peers = [v for v in winners if (v.subject.task, v.subject.shape) == place]
            shown = peers if len(peers) <= MAX_MATRIX_WINNERS else [chosen]
            matrix = [row_of(self._trial_of, each, peers[:MAX_MATRIX_DEVICES]) for each in shown]
        return ViewData(query, origins=origins, matrix=matrix)

    def _trial_of(self, search: str, config: Config) -> TrialRecord | None:
        """Looks up a trial. A missing one is looked up again only after its search advances."""
        key, tried = (search, key_of(config)), self._tried.get(search, 0)
        record, asked_at = self._found.get(key, (None, -1))
        if (record is None or record.trial.status is Status.CONTENDED) and asked_at != tried:
            self._found[key] = (record := self._reader.trial_of(search, config)), tried
        return record
