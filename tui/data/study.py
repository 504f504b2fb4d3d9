"""What the view in front needs beyond a frame. It takes trials, and so may take its time."""

from dataclasses import dataclass, field

from fleet.control.bans.scope import rules_for
from fleet.control.reader import FieldReader
from fleet.field.base import Field
from fleet.field.records import Progress, TrialRecord
from fleet.results.matrix import MatrixRow, row_of
from tui.data.heat import Atlas, Axes, Heat
from tui.data.logs import LogRow, Logs
from tui.data.monitor import Frame, Scope
from tui.data.trials import Sifter, TrialSummary
from tuner.core.config import Config, key_of
from tuner.core.errors import InputError
from tuner.core.trial import Status
from tuner.task.task import Task

MAX_HOSTS = 40
MAX_GUESTS = 8


@dataclass(frozen=True)
class Focus:
    """`scope` is a scope's key, and `winner` a search's."""

    view: str
    scope: str = ""
    device: str | None = None
    axes: Axes | None = None
    text: str = ""
    sort: str = "When"
    reverse: bool = False
    winner: str = ""


@dataclass(frozen=True)
class Study:
    """`left_out` counts the older trials that were not read. `origins` are by search."""

    focus: Focus
    heat: Heat | None = None
    trials: TrialSummary | None = None
    left_out: int = 0
    origins: dict[str, TrialRecord | None] = field(default_factory=dict)
    matrix: list[MatrixRow] = field(default_factory=list)


class Student:
    def __init__(self, source: Field) -> None:
        self._reader = FieldReader(source)
        self.logs = Logs(source)
        self._atlas: tuple[object, Atlas] | None = None
        self._found: dict[tuple[str, str], tuple[TrialRecord | None, int]] = {}
        self._sifter: Sifter | None = None
        self._tried: dict[str, int] = {}
        self._last: tuple[object, Study] | None = None

    def study(self, focus: Focus, frame: Frame) -> Study:
        """The same object as before, if nothing that it rests on has changed."""
        scope = next((each for each in frame.scopes if each.key == focus.scope), None)
        searches = (
            [s for s in scope.searches if focus.device in (None, s.subject.device)] if scope else []
        )
        version = scope and scope.submission.version
        grounds = focus, version, searches, frame.bans, frame.snapshot.winners
        if self._last is None or self._last[0] != grounds:
            try:
                self._last = grounds, self._work_out(focus, frame, scope, searches)
            except InputError:  # The task's rules cannot be worked out here.
                self._last = grounds, Study(focus)
        return self._last[1]

    def _work_out(
        self, focus: Focus, frame: Frame, scope: Scope | None, searches: list[Progress]
    ) -> Study:
        if focus.view == "winners":
            return self._winners(focus, frame)
        if scope is None or focus.view not in ("field", "trials"):
            return Study(focus)
        if (task := self._reader.readable_task(scope.submission)) is None:
            return Study(focus)
        searches = [search for search in searches if search.subject.backend in task.spec.kernel]
        rows = self.logs.rows(task, searches)
        left_out = max(0, sum(search.tried for search in searches) - len(rows))
        if focus.view == "trials":
            sifter, grounds = self._sifter, (focus.text, focus.sort, focus.reverse)
            if sifter is None or sifter.source is not rows or sifter.grounds != grounds:
                sifter = self._sifter = Sifter(rows, *grounds)
            return Study(focus, trials=sifter.trials(), left_out=left_out)
        return Study(
            focus, heat=self._heat(focus, frame, task, scope, searches, rows), left_out=left_out
        )

    def _heat(
        self,
        focus: Focus,
        frame: Frame,
        task: Task,
        scope: Scope,
        searches: list[Progress],
        rows: list[LogRow],
    ) -> Heat:
        backend = searches[0].subject.backend if searches else next(iter(task.spec.kernel))
        key = scope.submission.version, scope.key, backend
        if self._atlas is None or self._atlas[0] != key:
            self._atlas = key, Atlas(task.space(backend, scope.shape), task.basin_knobs)
        bans = [row.ban for row in frame.bans]
        devices = [search.subject.device for search in searches] or [focus.device or ""]
        common = set.intersection(*({*rules_for(bans, task.name, d, scope.shape)} for d in devices))
        return self._atlas[1].heat(focus.axes, rows, sorted(common), len(searches))

    def _winners(self, focus: Focus, frame: Frame) -> Study:
        winners = frame.snapshot.winners
        self._tried = {s.subject.key: s.tried for scope in frame.scopes for s in scope.searches}
        origins = {
            record.subject.key: self._trial_of(record.subject.key, record.winner.config)
            for record in (view.record for view in winners)
        }
        matrix = []
        if guest := next((v for v in winners if v.record.subject.key == focus.winner), None):
            subject = guest.record.subject
            place = key_of([subject.task, subject.shape])
            hosts = [
                v
                for v in winners
                if key_of([v.record.subject.task, v.record.subject.shape]) == place
            ]
            guests = hosts if len(hosts) <= MAX_GUESTS else [guest]
            matrix = [row_of(self._trial_of, each, hosts[:MAX_HOSTS]) for each in guests]
        return Study(focus, origins=origins, matrix=matrix)

    def _trial_of(self, search: str, config: Config) -> TrialRecord | None:
        """One that was not there is asked for again only when its search has gone on."""
        key, tried = (search, key_of(config)), self._tried.get(search, 0)
        record, asked_at = self._found.get(key, (None, -1))
        if (record is None or record.trial.status is Status.CONTENDED) and asked_at != tried:
            self._found[key] = (record := self._reader.trial_of(search, config)), tried
        return record
