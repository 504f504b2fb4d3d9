"""Drafts a task from a Python file, which is read and never run."""
