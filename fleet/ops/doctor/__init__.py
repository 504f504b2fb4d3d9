"""Checks of the field and of this machine, each with a remedy for what it finds."""
