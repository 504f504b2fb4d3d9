"""What a held box gives each of its jobs."""

from dataclasses import dataclass

from fleet.agent.hardware import Hardware
from fleet.agent.heartbeat import Heartbeat
from fleet.agent.link import Link
from fleet.agent.vigil import Vigil
from fleet.core.clock import Clock
from fleet.field.base import Holder


@dataclass(frozen=True)
class Station:
    """`salt` sets the box's draws apart from its twins'."""

    link: Link
    holder: Holder
    hardware: Hardware
    clock: Clock
    salt: str
    heartbeat: Heartbeat
    vigil: Vigil
