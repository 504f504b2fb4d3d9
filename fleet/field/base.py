"""The Field interface. Bodies are opaque here; `records` gives them meaning.

Every method is one atomic step, and harmless to repeat if its answer is lost.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tuner.search.journal import Claim

LAYOUT = 1
"""The version of the keys in Redis and of the tables in SQLite."""

LEASE_TTL_S = 10.0
LOST_BOX_KEPT_S = 24 * 3600
WATCHED_KINDS = "task", "ban", "release", "deletion", "box", "dismissal"
"""What people write, and each tick says whether that has changed."""

BOX = "box:"
"""Before a box's name, it makes the resource that the box's agent stands down for."""


@dataclass(frozen=True)
class Document:
    id: str
    revision: int
    body: bytes


@dataclass(frozen=True)
class Entry:
    """A trial. `config` is the key of its config, by which it is claimed."""

    id: str
    search: str
    config: str
    body: bytes


@dataclass(frozen=True)
class Holder:
    """`agent` is unique to a process. `seat` stands for the device lock that it holds, so that
    whoever comes with the same seat has proof that the earlier agent is dead."""

    box: str
    agent: str
    lock_id: str


@dataclass(frozen=True)
class Position:
    """Where an agent is counted. Twins on one shape of a task share an `arena`.

    A `slot` is a small number that stands for a basin.
    """

    group: str
    slot: int


@dataclass(frozen=True)
class Tick:
    """`rival` is the presence of the agent that holds the box, if that is not the caller.

    It is not `renewed` if the caller had no lease until now. `changes` has a number for each
    watched kind that changes when one of its documents does. `hold` is the first ticket for the
    box, and `crowds` has the explorers by arena and slot.
    """

    rival: bytes | None
    renewed: bool
    date: float
    changes: Mapping[str, int]
    hold: bytes | None
    explorers: Mapping[str, Mapping[int, int]]


@dataclass(frozen=True)
class Box:
    """`silent_s` is by the field's clock, and `lost` means that the lease has run out."""

    presence: bytes
    silent_s: float
    lost: bool


class Readable(Protocol):
    def get(self, kind: str, id: str) -> Document | None: ...

    def documents(self, kind: str, ids: Collection[str] | None = None) -> list[Document]:
        """Oldest revision first."""


class Documents(Readable, Protocol):
    """The few things that change: tasks, summaries of searches, winners."""

    def put(
        self, kind: str, id: str, body: bytes, over: int | None = None, by: Holder | None = None
    ) -> int:
        """Stores and gives a revision above all of the kind: the field's time in ms, or more.

        It stores nothing and gives 0 unless the document is at the revision `over` (0: is not
        there), or if another agent than `by` holds that box.
        """

    def merge(self, kind: str, documents: Sequence[Document]) -> int:
        """Stores those whose revision is the higher, as they are, and gives their number."""

    def revisions(self, kind: str) -> dict[str, int]: ...


class Archive(Protocol):
    """For those who copy a whole field, or clear it out."""

    def kinds(self) -> list[str]: ...

    def searches(self) -> dict[str, int]:
        """The length of each log."""

    def drop(self, kind: str, id: str) -> None: ...

    def drop_trials(self, search: str) -> None: ...


class Trials(Protocol):
    """A log for each search, and the claims by which twins share one."""

    def append(self, entries: Sequence[Entry], after: Entry | None = None) -> int | None:
        """Adds and counts the entries whose ids are new, and ends the claims on their configs.

        If `after` is not there, it adds nothing and gives None: the field has lost something.
        """

    def read(self, search: str, cursor: int, limit: int) -> list[bytes]:
        """Up to `limit` bodies, leaving out the first `cursor`."""

    def latest(self, search: str, config: str) -> bytes | None:
        """The last trial of the config that has this key."""

    def claim(self, search: str, key: str, holder: Holder, cursor: int, room: int | None) -> Claim:
        """See `Journal.claim`. A claim lasts as long as its holder's lease.

        An agent without its lease is told `FULL`.
        """

    def release(self, search: str, holder: Holder) -> None: ...


class Leases(Protocol):
    """Who holds which box, and what each is doing."""

    def tick(
        self,
        holder: Holder,
        presence: bytes,
        spot: Position | None = None,
        watched: Sequence[str] = (),
        ttl_s: float = LEASE_TTL_S,
    ) -> Tick:
        """Takes or renews the lease, counts the agent at its spot, and reads the watched arenas."""

    def leave(self, holder: Holder) -> None: ...

    def boxes(self) -> list[Box]:
        """By name."""


class Holds(Protocol):
    """A queue of tickets for each named resource. The first holds it."""

    def queue(self, resource: str, id: str, ticket: bytes, ttl_s: float = LEASE_TTL_S) -> bytes:
        """Joins the queue, or keeps a place in it. Gives the first ticket."""

    def unqueue(self, resource: str, id: str) -> None: ...

    def tickets(self) -> list[bytes]:
        """By resource, and then in their order."""


class Field(Documents, Trials, Leases, Holds, Archive, Protocol):
    """Safe to share among threads.

    `name` is how it was reached, without any password; `identity` is the same by every address.
    """

    name: str
    identity: str
    remote: bool

    def check_layout(self) -> None:
        """Checks the field's layout, and marks an empty one as ours."""

    def close(self) -> None: ...
