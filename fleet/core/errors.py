"""The failures that end a command with exit status 3."""


class FieldError(Exception):
    """The field cannot be reached, or refuses a request."""


class FieldAway(FieldError):
    """The server cannot be reached, or cannot serve for now. It may come back by itself."""


class PasswordRefused(FieldError):
    """The field needs a password, or refuses the one given."""


class ReadOnly(FieldError):
    """The field's user may not write."""


class FieldDamaged(FieldError):
    """An SQLite file is corrupt."""


class BoxTaken(Exception):
    """Another process holds the box or its device. The message names it."""
