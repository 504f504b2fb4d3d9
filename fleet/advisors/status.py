"""Each advisor's weight, load and results, for `fleet advisors` and the dashboard."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet.advisors.records import ADVISED, Account, Cycle, Flock, Member, in_order, newest
from fleet.control.reader import FieldReader, WinnerView
from fleet.field.records import Progress, Subject, WinnerRecord, Yield
from tuner.core.trial import Verdict


@dataclass(frozen=True)
class AdvisorStatus:
    """One advisor's state. `member` is its entry in the latest flock. `yields` is per search."""

    account: Account
    member: Member | None = None
    yields: list[tuple[Subject, Yield]] = field(default_factory=list)
    winners: list[WinnerRecord] = field(default_factory=list)

    @property
    def measured(self) -> Member | None:
        """Its entry in the flock, or None if it has none or its model has changed since."""
        return self.member if self.member and self.member.model == self.account.model else None

    @property
    def total(self) -> Yield:
        every = [each for _, each in self.yields]
        return Yield(
            tried=sum(each.tried for each in every),
            failed=sum(each.failed for each in every),
            bests=sum(each.bests for each in every),
            gain=max((each.gain for each in every), default=1.0),
        )


@dataclass(frozen=True)
class AdvisorOverview:
    """All advisors, the latest flock, and the training cycles."""

    statuses: list[AdvisorStatus] = field(default_factory=list)
    flock: Flock | None = None
    cycles: list[Cycle] = field(default_factory=list)


class AdvisorReader:
    """Reads overviews from summaries, plus one trial for each winner of an advised search."""

    def __init__(self, reader: FieldReader) -> None:
        self._reader = reader
        self._origins: dict[tuple[str, float], str] = {}

    def read(self, searches: Sequence[Progress], winners: Sequence[WinnerView]) -> AdvisorOverview:
        if not (accounts := self._reader.records(Account)):
            return AdvisorOverview()
        flock = newest(self._reader.records(Flock))
        members = {member.name: member for member in (flock.members if flock else ())}
        advised = {search.subject.key for search in searches if search.advised}
        won = defaultdict(list)
        for record in (view.record for view in winners):
            if record.subject.key in advised and record.winner.verdict is Verdict.FASTER:
                won[self._origin(record)].append(record)
        statuses = [
            AdvisorStatus(
                account,
                members.get(name),
                [(each.subject, each.advised[name]) for each in searches if name in each.advised],
                won[ADVISED + name],
            )
            for name, account in sorted({each.name: each for each in accounts}.items())
        ]
        return AdvisorOverview(statuses, flock, in_order(self._reader.records(Cycle)))

    def _origin(self, record: WinnerRecord) -> str:
        if (key := (record.subject.key, record.at)) not in self._origins:
            found = self._reader.trial_of(record.subject.key, record.winner.config)
            self._origins[key] = found.trial.strategy if found else ""
        return self._origins[key]
