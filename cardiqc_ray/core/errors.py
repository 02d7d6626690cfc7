"""Errors that a user can act on. The command line shows them without a traceback."""

from cardiqc_ray.core.manifest import Cause, Failure, Source, Status


class CardiqcError(Exception):
    """The job could not do its work."""

    exit_status = 1


class UsageError(CardiqcError):
    """An argument, a config or a bundle is wrong."""

    exit_status = 2


class InputError(CardiqcError):
    """One input can't be used, and the job goes on. The message is published, so it names no path or patient."""

    status: Status

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause

    @property
    def refusal(self) -> Failure:
        return Failure(self.status, str(self), cause=self.cause)


class BadInput(InputError):
    """The input should have worked, so it counts as failed."""

    status = Status.FAILED


class NotOurs(InputError):
    """The input is sound, but isn't what the pipeline measures, so it counts as skipped."""

    status = Status.SKIPPED


class ReferenceMask(NotOurs):
    """The file holds somebody's segmentation, and no image."""

    def __init__(self, message: str = "a reference mask, not an image") -> None:
        super().__init__(message)


class NotLate(NotOurs):
    """The infarct pipeline was given a cine."""

    def __init__(self, because: str = "it has several frames") -> None:
        super().__init__(f"a cine, not late enhancement: {because}. cardiqc curate is for cine")


class StorageError(CardiqcError):
    """A store or a mount doesn't answer. That is no input's fault, so the job stops."""

    # The file that was being read. Its path stays out of the message.
    source: Source | None = None
