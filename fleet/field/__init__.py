"""The shared state: one interface, on Redis or embedded."""

from fleet.field.base import Field
from fleet.home import home_folder


def open_field(url: str | None) -> Field:
    """The Redis field at the URL, or with none, this machine's embedded field."""
    if url:
        from fleet.field.redis import RedisField

        return RedisField(url)
    from fleet.field.embedded import EmbeddedField

    return EmbeddedField(home_folder() / "field.sqlite")
