"""A dispatch as files: a Python module, JSON, C, a library, and servers' config files."""
