"""An agent's open jobs. One is in hand; the others keep what they know, but run no process."""

from collections.abc import Container

from fleet.agent.job import Job
from fleet.agent.rota import Turn
from fleet.agent.station import Station

MAX_OPEN = 8


class Jobs:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._open: dict[str, Job] = {}
        self.in_hand: Job | None = None

    def get(self, key: str) -> Job | None:
        return self._open.get(key)

    def take_up(self, turn: Turn, bans: list[str]) -> Job:
        """When its bans have changed, or it was one too many, a new job resumes from the trials."""
        key = turn.work.key
        if key in self._open and self._open[key].bans != bans:
            self.drop(key)
        if (job := self._open.get(key)) is None or job is not self.in_hand:
            self.put_down()
            self._station.hardware.keep_awake(True)
            if job is None and len(self._open) == MAX_OPEN:
                # Jobs come round in turn, so the one just put down is the last to be wanted.
                self.drop(next(reversed(self._open)))
            job = self.in_hand = self._open.pop(key, None) or Job(self._station, turn, bans)
            self._open[key] = job
        job.pilot.turn = turn
        return job

    def put_down(self) -> None:
        job, self.in_hand = self.in_hand, None
        if job:
            job.rest()
        self._station.hardware.keep_awake(False)

    def drop_claims(self) -> None:
        for job in self._open.values():
            job.drop_claims()

    def keep(self, keys: Container[str]) -> None:
        for key in [key for key in self._open if key not in keys]:
            self.drop(key)

    def drop(self, key: str) -> None:
        if (job := self._open.pop(key)) is self.in_hand:
            self.in_hand = None
        job.close()

    def close(self) -> None:
        self.keep(())
