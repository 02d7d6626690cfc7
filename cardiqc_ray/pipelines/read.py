"""The first half of `curate`: from where a stack is to its enhanced images, or to the reason why not."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cardiqc_ray.core.config import Curation, Enhancement
from cardiqc_ray.core.errors import InputError, ReferenceMask, StorageError
from cardiqc_ray.core.manifest import StackRef, Status
from cardiqc_ray.core.types import Spacing, Stack
from cardiqc_ray.io.locations import Location
from cardiqc_ray.io.reading import read_stack
from cardiqc_ray.io.records import Record, Result
from cardiqc_ray.io.store import Store
from cardiqc_ray.pipelines.prepare import Prepared, prepare


@dataclass(frozen=True)
class Parcel:
    """One stack between the halves. `masks_among_sources` turned out not to be slices of it."""

    stack_id: str
    stack: Prepared
    masks_among_sources: tuple[int, ...]
    digest: str


def with_spacing(stack: Stack, xyz: Sequence[float] | None) -> Stack:
    """The user's spacing, for a stack that has none of its own."""
    if not xyz or stack.grid.spacing:
        return stack
    return replace(stack, grid=replace(stack.grid, spacing=Spacing(*xyz[::-1])))


def refused(stack_id: str, error: Exception) -> Result:
    """An unforeseen error's text may hold a path, so only its kind is published."""
    if isinstance(error, InputError):
        record = Record(stack_id, *error.refusal, is_stack=not isinstance(error, ReferenceMask))
        return Result(record)
    reason = f"unexpected {type(error).__name__}: details are in private/errors"
    return Result(Record(stack_id, Status.FAILED, reason), trace="".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class Read:
    root: Location
    enhancement: Enhancement
    curation: Curation

    def __call__(self, item: tuple[str, StackRef]) -> Parcel | Result:
        stack_id, ref = item
        try:
            stack, masks = read_stack(Store(self.root), ref)
            stack = with_spacing(stack, self.curation.spacing)
            return Parcel(stack_id, prepare(stack, self.enhancement), masks, stack.digest)
        except (MemoryError, StorageError):
            raise
        except Exception as error:
            return refused(stack_id, error)
