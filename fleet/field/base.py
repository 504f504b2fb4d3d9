"""The Field interface. It stores opaque bytes, and `records` gives them meaning.

Each write is one atomic step: one Lua script or one SQLite transaction. Repeating a write whose
answer was lost stores nothing twice, though the second answer may differ. A read on Redis may take
several commands, so it can see a write that lands between them.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from tuner.search.journal import Claim

LAYOUT = 1
"""The version of the Redis keys and SQLite tables. Additions that older Fleets ignore keep it."""

LEASE_TTL_S = 10.0
LOST_BOX_KEPT_S = 24 * 3600
WATCHED_KINDS = "task", "ban", "release", "deletion", "box", "dismissal"
"""The kinds of document that people write. Each tick reports whether they have changed."""

BOX = "box:"
"""The prefix that makes a box's name a resource. The box's agent pauses while that is held."""


@dataclass(frozen=True)
class Document:
    """The latest revision of a stored record."""

    id: str
    revision: int
    body: bytes


@dataclass(frozen=True)
class Entry:
    """A trial in a search's log. `config` is its config's key, which claims use too."""

    id: str
    search: str
    config: str
    body: bytes


@dataclass(frozen=True)
class Holder:
    """An agent that holds a box, or asks for it.

    `agent` is unique to a process. `lock_id` identifies the device lock that the process holds, so
    a new agent with the same `lock_id` proves that the earlier one is dead.
    """

    box: str
    agent: str
    lock_id: str


@dataclass(frozen=True)
class Position:
    """Where an agent is counted as an explorer.

    Twins on one shape of a task share a `group`. A `slot` is a small number that names a basin.
    """

    group: str
    slot: int


@dataclass(frozen=True)
class Tick:
    """The field's answer to a heartbeat.

    `rival` is the presence of the agent that holds the box, if that is not the caller. `renewed`
    is false if the caller had no lease until now. `changes` has a number for each watched kind,
    which changes whenever one of its documents does. `hold` is the first ticket for the box.
    `explorers` counts the agents by group and slot.
    """

    rival: bytes | None
    renewed: bool
    date: float
    changes: Mapping[str, int]
    hold: bytes | None
    explorers: Mapping[str, Mapping[int, int]]


@dataclass(frozen=True)
class Box:
    """A box's last heartbeat. `silent_s` is by the field's clock. A `lost` box's lease lapsed."""

    presence: bytes
    silent_s: float
    lost: bool


class Readable(Protocol):
    """A source of documents."""

    def get(self, kind: str, id: str) -> Document | None:
        return next(iter(self.documents(kind, [id])), None)

    def documents(self, kind: str, ids: Collection[str] | None = None) -> list[Document]:
        """The documents with these ids, or all of the kind, ordered by revision and then by id."""


class Documents(Readable, Protocol):
    """The records that change, such as tasks, summaries of searches, and winners."""

    def put(
        self, kind: str, id: str, body: bytes, over: int | None = None, by: Holder | None = None
    ) -> int:
        """Stores a document, and returns its new revision.

        That is the field's time in ms, or more: it is above every revision the kind has ever had.
        Stores nothing and returns 0 if the document is not at revision `over` (0 means absent), or
        if an agent other than `by` has a live lease on `by`'s box.
        """

    def merge(self, kind: str, documents: Sequence[Document]) -> int:
        """Stores each document whose revision is above the stored one. Returns how many."""

    def revisions(self, kind: str, after: int = -1) -> dict[str, int]:
        """Each document's revision, or only those above `after`."""


class Field(Documents, Protocol):
    """The shared state: documents, a log of trials for each search, leases on boxes, and holds.

    `name` is its address without the password. `identity` is the same under every address. Threads
    may share one instance.
    """

    name: str
    identity: str
    remote: bool

    def batched(self) -> AbstractContextManager[None]:
        """Within it, this thread's writes wait for a local disk only once. Other writers wait."""
        return nullcontext()

    def kinds(self) -> list[str]:
        """The kinds that have a document, sorted."""

    def searches(self) -> dict[str, int]:
        """The length of each log."""

    def drop(self, kind: str, id: str) -> None: ...

    def drop_trials(self, search: str) -> None: ...

    def append(self, entries: Sequence[Entry], after: Entry | None = None) -> int | None:
        """Adds the entries whose ids are new, ends the claims on their configs, and counts them.

        Adds nothing and returns None if `after` is missing, which means that the field lost data.
        """

    def read(self, search: str, cursor: int, limit: int) -> list[bytes]:
        """Up to `limit` bodies, skipping the first `cursor`."""

    def latest(self, search: str, config: str) -> bytes | None:
        """The last trial of the config that has this key."""

    def claim(self, search: str, key: str, holder: Holder, cursor: int, room: int | None) -> Claim:
        """Reserves a config, as in `Journal.claim`. A claim ends with its holder's lease.

        The answer is `FULL` for an agent without a lease. It is also `FULL` if `cursor` is past the
        log's end: the field has lost trials, so it cannot tell which the agent has read.
        """

    def release(self, search: str, holder: Holder) -> None:
        """Ends the holder's claims in this search."""

    def tick(
        self,
        holder: Holder,
        presence: bytes,
        position: Position | None = None,
        watched: Sequence[str] = (),
        ttl_s: float = LEASE_TTL_S,
    ) -> Tick:
        """Takes or renews the lease, records the position, and counts the watched groups."""

    def leave(self, holder: Holder) -> None:
        """Removes the box, even after its lease has lapsed, unless another agent has taken it."""

    def boxes(self) -> list[Box]:
        """The boxes, sorted by name."""

    def queue(self, resource: str, id: str, ticket: bytes, ttl_s: float = LEASE_TTL_S) -> bytes:
        """Adds a ticket, or renews the one with this id. Returns the first ticket: the holder."""

    def unqueue(self, resource: str, id: str) -> None: ...

    def tickets(self) -> list[bytes]:
        """The live tickets, by resource and then in queue order."""

    def check_layout(self) -> None:
        """Refuses a field of a newer layout, and marks an empty one with this layout."""

    def close(self) -> None: ...
