"""What a held box gives each of its jobs."""

from dataclasses import dataclass

from fleet.agent.hardware import Hardware
from fleet.agent.heartbeat import Heartbeat
from fleet.clock import Clock
from fleet.field.base import Field, Holder
from fleet.field.spool import Spool


@dataclass(frozen=True)
class Station:
    """`salt` sets the box's draws apart from its twins'."""

    field: Field
    spool: Spool
    holder: Holder
    hardware: Hardware
    clock: Clock
    salt: str
    heartbeat: Heartbeat
