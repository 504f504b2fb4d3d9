"""Writes a first task for a kernel, from what its source shows."""
