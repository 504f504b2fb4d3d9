"""A dispatch: a few configs, and a rule that picks a legal one of them for any shape."""

DEFAULT_CONFIGS = 8
MAX_CONFIGS = 64
