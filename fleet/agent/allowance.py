"""The trials and the time that a workload has used on one device, which twins share."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.agent.link import Link
from fleet.field.codec import fetch
from fleet.field.records import Spending, Submission
from tuner.backends.base import Device
from tuner.core.config import digest_of
from tuner.search.journal import Claim


class Allowance:
    """Counts trials and seconds in the field.

    A trial in progress holds a claim, which ends with its agent's lease. So twins never exceed the
    total, and an agent that dies takes none of it away.
    """

    def __init__(self, link: Link, members: Sequence[Submission], device: Device) -> None:
        first = min(members, key=lambda each: each.name)
        self._link = link
        self._kind = f"{Spending.KIND}:{first.name}"
        self._id = digest_of(device.name, device.size)
        self._claims = digest_of(Spending.KIND, first.workload_id, self._id)
        self._holds_claims = False
        self._counted_s = 0.0
        self._mine = Spending(first.workload_id, sorted(each.name for each in members))

    @property
    def trials(self) -> int:
        return self._mine.trials

    @property
    def elapsed_s(self) -> float:
        return self._mine.elapsed_s

    def add_time(self, seconds: float) -> None:
        """Twins work at the same time, so what they stored during these seconds includes them."""
        self._counted_s = max(self._counted_s + seconds, self.elapsed_s)
        self._mine = replace(self._mine, elapsed_s=self._counted_s)

    def store(self, added: int = 0, at_least: int = 0) -> None:
        """Adds trials, and exchanges the counts with the twins. `at_least` are known to exist."""

        def change(stored: Spending | None) -> Spending:
            merged = self._merged(stored)
            return replace(merged, trials=max(merged.trials + added, at_least))

        self._mine = self._link.amend(Spending, self._id, change, self._kind)

    def reserve(self, wanted: int, total: int) -> int:
        """Claims up to `wanted` trials, so that at most `total` are made. Returns how many."""
        self._holds_claims = True
        self.read()
        while True:
            before, granted = self.trials, 0
            while granted < wanted and (room := total - before - granted) > 0:
                if self._link.claim(self._claims, self._key(granted), 0, room) is not Claim.GRANTED:
                    break
                granted += 1
            self.read()  # A twin may have counted a trial and ended its claim meanwhile.
            if self.trials == before:
                return granted
            self._link.release(self._claims)

    def release(self) -> None:
        if self._holds_claims:
            self._link.release(self._claims)
            self._holds_claims = False

    def _key(self, number: int) -> str:
        return f"{self._link.holder.agent}/{number}"

    def read(self) -> None:
        self._mine = self._merged(fetch(self._link, Spending, self._id, self._kind))

    def _merged(self, stored: Spending | None) -> Spending:
        mine = self._mine
        if stored is None or stored.workload != mine.workload:
            return mine
        trials = max(mine.trials, stored.trials if stored.tasks == mine.tasks else 0)
        elapsed_s = max(mine.elapsed_s, stored.elapsed_s)
        return replace(stored, tasks=mine.tasks, trials=trials, elapsed_s=elapsed_s)
