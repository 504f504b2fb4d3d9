"""Disposable child processes, so that a compiler or a kernel cannot crash its caller."""
