"""The strategies, one file each, and what they share. `roster` finds them by name."""
