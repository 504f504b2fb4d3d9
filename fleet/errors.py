"""The failures that end a command with exit status 3."""


class FieldError(Exception):
    """The field cannot be reached, or refuses a request."""


class BoxTaken(Exception):
    """Another process holds the box or its device. The message names it."""
