"""The C backend: the system's `cc` builds a shared library, and the worker calls into it."""
