"""Holds: exclusive use of a named resource, such as a box or a working tree."""

import logging
import re
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from fleet.control.reader import FieldReader
from fleet.core.clock import WALL_CLOCK
from fleet.core.errors import FieldError
from fleet.core.identity import author
from fleet.field.base import BOX, LEASE_TTL_S, Field
from fleet.field.codec import decode, encode
from fleet.field.records import Ticket
from tuner.core.errors import InputError, suggestion

POLL_S = 0.2
RENEW_S = 1.0
STAND_DOWN_S = 3.0
MAX_RESOURCE = 300

log = logging.getLogger(__name__)


def check_resource(resource: str) -> None:
    named = re.fullmatch(r"([a-z][a-z0-9_-]*):(.*\S.*)", resource)
    if not (named and resource.isprintable() and len(resource) <= MAX_RESOURCE):
        raise InputError(
            f"{resource!r} is not a resource. Write box:NAME for a box, or tree:NAME or any other "
            f"KIND:NAME, with the kind in lower case, in up to {MAX_RESOURCE} printable characters."
        )


class Hold:
    """A place in a resource's queue, which is renewed until `close`."""

    def __init__(self, field: Field, resource: str, program: str, pid: int) -> None:
        self._field = field
        who = author(), socket.gethostname(), pid
        self.ticket = Ticket(uuid.uuid4().hex, resource, *who, program, time.time())
        self._body = encode(self.ticket)
        self._owned = self._is_first = False
        self._last_message = ""
        self._renewed_at = time.monotonic()
        self._renew()
        self._cancel = WALL_CLOCK.every(RENEW_S, self._keep_alive)

    def wait(self, halt: Callable[[], bool], deadline: float) -> str | None:
        """Waits until the resource is ours and free. On a halt or timeout, returns the obstacle."""
        while (obstacle := self._obstacle()) and not halt():
            # An agent needs a tick to see the hold, however short the timeout is.
            if time.monotonic() > deadline + (STAND_DOWN_S if self._is_first else 0):
                break
            self._log_once(logging.INFO, f"Waiting: {obstacle}.")
            WALL_CLOCK.sleep(POLL_S, halt)
        self._owned = obstacle is None
        return obstacle

    def close(self) -> None:
        self._cancel()
        self._check_lapse()
        with suppress(FieldError):
            self._field.unqueue(self.ticket.resource, self.ticket.id)

    def _obstacle(self) -> str | None:
        resource = self.ticket.resource
        try:
            if (first := self._renew()) != self._body:
                return f"{resource} is held by {_owner(first)}"
            return self._agent_in_the_way() if resource.startswith(BOX) else None
        except FieldError as error:
            return str(error).rstrip(".")

    def _agent_in_the_way(self) -> str | None:
        """Why the box is not free yet. An agent that starts later sees the hold at once."""
        name = self.ticket.resource.removeprefix(BOX)
        boxes = {box.box: box for box in FieldReader(self._field).boxes()}
        if name not in boxes:
            hint = suggestion(name, boxes) if boxes else "One that starts will wait."
            log.warning(
                "No agent holds a box %r in this field, so none stands down. %s", name, hint
            )
        elif boxes[name].state == "lost":
            log.warning("Box %r is %s. Its agent may still be measuring.", name, boxes[name].detail)
        elif boxes[name].yields_to != self.ticket.id:
            where = f"pid {boxes[name].pid} on {boxes[name].host}"
            return f"the agent of box {name!r} ({where}) is yet to stand down"
        return None

    def _keep_alive(self) -> None:
        self._check_lapse()
        with suppress(FieldError):
            if (first := self._renew()) != self._body and self._owned:
                what = f"{_owner(first)} has {self.ticket.resource}"
                self._log_once(logging.WARNING, f"The hold has lapsed, and {what}.")

    def _check_lapse(self) -> None:
        if self._owned and time.monotonic() > self._renewed_at + LEASE_TTL_S:
            why = "the field was away, or this process was stopped"
            self._log_once(
                logging.WARNING, f"The hold on {self.ticket.resource} has lapsed: {why}."
            )

    def _renew(self) -> bytes:
        first = self._field.queue(self.ticket.resource, self.ticket.id, self._body)
        self._renewed_at, self._is_first = time.monotonic(), first == self._body
        return first

    def _log_once(self, level: int, message: str) -> None:
        if message != self._last_message:
            log.log(level, "%s", message)
            self._last_message = message


def _owner(body: bytes) -> str:
    ticket = decode(Ticket, body)
    return ticket.owner if ticket else "someone"
