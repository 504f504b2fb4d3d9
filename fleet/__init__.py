"""Many boxes: the field, the agents and the command line. Nothing here is public yet."""

__all__: list[str] = []
