"""Reads and changes what people put in the field: tasks, bans, holds, releases and imports."""
