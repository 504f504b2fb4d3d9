"""The strategies, one file each, and what they share. `registry` finds them by name."""
