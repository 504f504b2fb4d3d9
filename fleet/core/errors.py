"""The failures that end a command with exit status 3."""


class FieldError(Exception):
    """The field cannot be reached, or refuses a request."""


class PasswordRefused(FieldError):
    """The field wants a password, or another."""


class ReadOnly(FieldError):
    """The field's user may not write."""


class FieldDamaged(FieldError):
    """A file of SQLite is not as it was written."""


class BoxTaken(Exception):
    """Another process holds the box or its device. The message names it."""
