"""Decides which task, shape and basin an agent works on. It does no I/O."""
