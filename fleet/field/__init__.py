"""The shared state: one interface, on Redis or embedded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.field.address import EMBEDDED, PASSWORD_VARIABLE, Address, address_for
from tuner.core.home import home_folder

if TYPE_CHECKING:
    from fleet.field.base import Field


def open_field(url: str | None) -> Field:
    """Opens the Redis field at the URL. With no URL, opens the joined one, or the embedded one."""
    return open_at(address_for(url))


def open_at(address: Address | None) -> Field:
    if address:
        from fleet.field.redis import RedisField
        from fleet.field.spool import SpoolWriter

        return RedisField(address, SpoolWriter(address.name))
    from fleet.field.sqlite import EmbeddedField

    return EmbeddedField(home_folder() / "field.sqlite")


def title_of(field: Field) -> str:
    return field.name if field.remote else "the embedded field"


def environment_for(field: Field) -> dict[str, str]:
    """The environment variables that make another `fleet` command use this field."""
    if (address := getattr(field, "address", None)) is None:
        return {"FLEET_URL": EMBEDDED}
    return {"FLEET_URL": address.url, PASSWORD_VARIABLE: address.password}
