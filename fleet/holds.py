"""Owning a named resource for a while: a box, a working tree, or anything else."""

import logging
import os
import re
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from fleet.clock import WALL_CLOCK
from fleet.errors import FieldError
from fleet.field.base import BOX, LEASE_TTL_S, Field
from fleet.field.codec import decode, encode
from fleet.field.records import Ticket
from fleet.identity import author
from fleet.survey import Survey
from tuner.errors import InputError, suggestion

POLL_S = 0.2
RENEW_S = 1.0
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
    """Has a place in the resource's queue from its making until `close`."""

    def __init__(self, field: Field, resource: str, program: str) -> None:
        self._field = field
        who = author(), socket.gethostname(), os.getpid()
        self.ticket = Ticket(uuid.uuid4().hex, resource, *who, program, time.time())
        self._body = encode(self.ticket)
        self._owned = False
        self._said = ""
        self._renewed_at = time.monotonic()
        self._renew()
        self._cancel = WALL_CLOCK.every(RENEW_S, self._keep)

    def wait(self, give_up: Callable[[], bool]) -> str | None:
        """None once the resource is ours and free; or else what was still in the way."""
        while (obstacle := self._obstacle()) and not give_up():
            self._say(logging.INFO, f"Waiting: {obstacle}.")
            WALL_CLOCK.sleep(POLL_S, give_up)
        self._owned = obstacle is None
        return obstacle

    def close(self) -> None:
        self._cancel()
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
        """An agent that starts later is told of the hold by its first tick."""
        name = self.ticket.resource.removeprefix(BOX)
        boxes = {box.box: box for box in Survey(self._field).boxes()}
        if name not in boxes:
            hint = suggestion(name, boxes) if boxes else "One that starts will wait."
            log.warning(
                "No agent holds a box %r in this field, so none stands down. %s", name, hint
            )
        elif boxes[name].state == "lost":
            log.warning("Box %r is %s. Its agent may still be measuring.", name, boxes[name].detail)
        elif boxes[name].yields_to != self.ticket.id:
            return f"the agent of box {name!r} is yet to stand down"
        return None

    def _keep(self) -> None:
        resource = self.ticket.resource
        try:
            if (first := self._renew()) != self._body and self._owned:
                self._say(logging.WARNING, f"The hold lapsed, and {_owner(first)} has {resource}.")
        except FieldError as error:
            if self._owned and time.monotonic() > self._renewed_at + LEASE_TTL_S:
                self._say(logging.WARNING, f"The hold on {resource} has lapsed: {error}")

    def _renew(self) -> bytes:
        first = self._field.queue(self.ticket.resource, self.ticket.id, self._body)
        self._renewed_at = time.monotonic()
        return first

    def _say(self, level: int, message: str) -> None:
        if message != self._said:
            log.log(level, "%s", message)
            self._said = message


def _owner(body: bytes) -> str:
    ticket = decode(Ticket, body)
    return ticket.owner if ticket else "someone"
