"""The one process that holds a box and searches on it."""
