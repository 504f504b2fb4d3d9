"""Tuning on one box: tasks, spaces, strategies and the ladder. Nothing here is public yet."""

__all__: list[str] = []
