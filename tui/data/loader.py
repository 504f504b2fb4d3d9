"""Loads what the current view needs beyond a frame. This reads trials, so it can be slow."""

from dataclasses import dataclass, field

from fleet.control.bans.scope import rules_for
from fleet.control.reader import FieldReader, WinnerView
from fleet.field.base import Field
from fleet.field.records import TrialRecord
from fleet.results.matrix import MatrixRow, row_of
from tui.data.frames import Frame
from tui.data.heat import Axes, HeatMap, HeatMapBuilder
from tui.data.scopes import Scope
from tui.data.trials import TrialCache, TrialFilter, TrialSummary
from tuner.core.config import Config, key_of
from tuner.core.errors import InputError
from tuner.core.trial import Status

MAX_MATRIX_DEVICES = 40
MAX_MATRIX_WINNERS = 8


@dataclass(frozen=True)
class ViewQuery:
    """What the current view needs. `scope` is a scope's key. `shown` winners are on screen."""

    view: str
    scope: str = ""
    device: str | None = None
    axes: Axes | None = None
    text: str = ""
    sort: str = "When"
    reverse: bool = False
    winner: WinnerView | None = None
    shown: tuple[WinnerView, ...] = ()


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
        key, winner = query.scope, query.winner
        scope = frame.scope_of(winner.subject) if winner else frame.scopes.get(key)
        inputs = query, scope, frame.bans
        if self._last is None or self._last[0] != inputs:
            try:
                self._last = inputs, self._load(query, frame, scope) if scope else ViewData(query)
            except InputError:  # The task's rules cannot be evaluated here.
                self._last = inputs, ViewData(query)
        return self._last[1]

    def _load(self, query: ViewQuery, frame: Frame, scope: Scope) -> ViewData:
        if query.winner:
            return self._winners(query, query.winner, frame, scope)
        searches = [each for each in scope.searches if query.device in (None, each.subject.device)]
        imports = [each for each in scope.imports if query.device in (None, each.subject.device)]
        submission = scope.submission
        if submission and searches:
            submission = submission.version_for(searches[0].subject)
        task = self._reader.readable_task(submission) if submission else None
        searches = [each for each in searches if task and each.subject.backend in task.spec.kernel]
        rows = self.trial_cache.rows(task, searches, imports if query.view == "trials" else [])
        left_out = self.trial_cache.left_out
        if query.view == "trials":
            kept, inputs = self._filter, (query.text, query.sort, query.reverse)
            if kept is None or kept.source is not rows or kept.inputs != inputs:
                kept = self._filter = TrialFilter(rows, *inputs)
            return ViewData(query, trials=kept.summary(), left_out=left_out)
        if task is None:
            return ViewData(query)
        backend = searches[0].subject.backend if searches else next(iter(task.spec.kernel))
        key = task, scope.key, backend
        if self._builder is None or self._builder[0] != key:
            self._builder = key, HeatMapBuilder(task.space(backend, scope.shape), task.basin_knobs)
        bans = [row.ban for row in frame.bans]
        devices = [search.subject.device for search in searches] or [query.device or ""]
        common = set.intersection(*({*rules_for(bans, task.name, d, scope.shape)} for d in devices))
        heat = self._builder[1].build(query.axes, rows, sorted(common), len(searches))
        return ViewData(query, heat=heat, left_out=left_out)

    def _winners(
        self, query: ViewQuery, chosen: WinnerView, frame: Frame, scope: Scope
    ) -> ViewData:
        scopes = filter(None, (frame.scope_of(view.subject) for view in query.shown))
        self._tried = {s.subject.key: s.tried for each in [scope, *scopes] for s in each.searches}
        origins = {
            view.subject.key: self._trial_of(view.subject.key, view.winner.config)
            for view in query.shown
        }
        peers = scope.winners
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
