"""Errors that a user can act on. The command line shows them without a traceback."""

from cardiqc_ray.core.manifest import Failure, Source, Status


class CardiqcError(Exception):
    """The job could not do its work."""

    exit_status = 1


class UsageError(CardiqcError):
    """An argument, a config or a bundle is wrong."""

    exit_status = 2


class InputError(CardiqcError):
    """One input can't be used, and the job goes on. The message is published, so it names no path or patient."""

    status: Status

    @property
    def refusal(self) -> Failure:
        return Failure(self.status, str(self))


class BadInput(InputError):
    """It should have worked."""

    status = Status.FAILED


class NotOurs(InputError):
    """It is sound, but is no short-axis image."""

    status = Status.SKIPPED


class ReferenceMask(NotOurs):
    def __init__(self, message: str = "a reference mask, not an image") -> None:
        super().__init__(message)


class NotLate(NotOurs):
    def __init__(self, because: str = "it has several frames") -> None:
        super().__init__(f"a cine, not late enhancement: {because}. cardiqc curate is for cine")


class StorageError(CardiqcError):
    """A store or a mount doesn't answer. That is no input's fault, so the job stops."""

    # The file that was being read. Its path stays out of the message.
    source: Source | None = None
