"""Errors that a user can act on. The command line shows them without a traceback."""


class CardiqcError(Exception):
    """The job could not do its work."""

    exit_status = 1


class UsageError(CardiqcError):
    """An argument, a config or a bundle is wrong."""

    exit_status = 2


class BadInput(CardiqcError):
    """An input should have worked and didn't. The message never names a path or a patient."""


class NotOurs(CardiqcError):
    """An input is sound, but is no short-axis image. The message never names a path or a patient."""
