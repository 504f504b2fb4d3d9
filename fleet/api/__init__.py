"""Tunes, submits, simulates and verifies in the caller's process."""
