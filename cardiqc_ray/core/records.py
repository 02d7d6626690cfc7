"""What curation leaves of one stack. The tables are derived from these records, which hold no identifiers."""

from dataclasses import dataclass, field

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Preview, Row


@dataclass(frozen=True)
class Record:
    """`columns` belong to the stacks table, and `further` has the stack's rows of other tables, by their names.

    `signature` stands for the input, and changes when that does. `mask_hashes` has the SHA-256 of each mask's file,
    and `masks` a copy in base64 of each phase's, so that the model's mask outlasts an edit by hand.
    """

    stack_id: str
    status: Status
    reason: str | None
    columns: Row = field(default_factory=dict)
    slices: list[Row] = field(default_factory=list)
    masks_among_sources: tuple[int, ...] = ()
    digest: str | None = None
    is_stack: bool = True
    signature: str = ""
    further: dict[str, list[Row]] = field(default_factory=dict)
    mask_hashes: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """A record with its masks as .nii.gz. `trace` may hold paths."""

    record: Record
    masks: dict[str, bytes] = field(default_factory=dict)
    preview: Preview | None = None
    trace: str | None = None
