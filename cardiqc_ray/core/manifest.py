"""The inventory of INPUT. Paths, names and identities here are private: they go no further than RUN/private/."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # The command line imports this module, and --help does without NumPy.
    from cardiqc_ray.core.types import Grid, Row


class Status(StrEnum):
    """Skipped input isn't ours. Failed input should have worked."""

    OK = "ok"
    USED = "used"
    PENDING = "pending"
    SKIPPED = "skipped"
    FAILED = "failed"


class Source(NamedTuple):
    """A file, by its path under INPUT, or a member of a zip or tar file there."""

    path: str
    member: str = ""

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path


@dataclass(frozen=True)
class Failure:
    """Why an input has no result. `reason` is published, so it names no path or patient.

    Where a worker met the failure, `reason` completes "the input ...", and `item` is what the worker was given.
    `in_reading` says that this was before the models.
    """

    status: Status
    reason: str
    item: Any = None
    in_reading: bool = False

    @classmethod
    def of_worker(cls, reason: str, item: Any = None) -> "Failure":
        return cls(Status.FAILED, reason, item)


class Move(NamedTuple):
    """The affine map from an image's pixels (x, y) to those of its stack's grid."""

    xx: float
    xy: float
    across: float
    yx: float
    yy: float
    down: float


class StoredPixels(NamedTuple):
    """A DICOM file's uncompressed pixels: the offset of their element, and their (frame, row, column) array."""

    offset: int
    shape: tuple[int, int, int]
    dtype: str
    unused_bits: int


class Place(NamedTuple):
    """One image of a stack: which of its `sources`, which image of that file, how to scale it and move it."""

    source: int
    frame: int
    slope: float
    intercept: float
    move: Move | None


@dataclass(frozen=True)
class StackRef:
    """Where a stack's pixels are.

    `name` and `subject` stay the same from scan to scan, and pseudonyms are made from them. A table of groups knows
    the patient by `patient_id`, or by `paths`, the stack's files or folders under INPUT. `facts` are columns of the
    stacks table that the headers give. With a `refusal`, the headers alone show that the stack can't be used.

    A stack that is assembled from images has `grid`, the `shape` of a slice, and `layout` (frame, slice), with None
    for a missing image. An ACDC patient has `ed_es`. Where ED and ES are files or folders of their own, the first
    `ed_sources` of `sources` are ED's. `revised` says that releases before 0.3.0 read the same files otherwise.
    """

    format: str
    name: str
    subject: str
    sources: tuple[Source, ...]
    paths: tuple[str, ...] = ()
    patient_id: str = ""
    facts: "Row" = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    layout: tuple[tuple[Place | None, ...], ...] = ()
    shape: tuple[int, int] | None = None
    grid: "Grid | None" = None
    ed_es: tuple[int, int] | None = None
    ed_sources: int = 0
    revised: bool = False
    refusal: Failure | None = None
    # The name of its DICOM exam, and when each frame was taken in the heartbeat.
    exam: str = ""
    times_ms: tuple[float, ...] = ()
    # The file of the whole cine that an ACDC patient's ED and ES are from.
    cine: Source | None = None
    # For each source of a DICOM stack, what the scan saw of its pixels, if they can be read without the header.
    stored: tuple[StoredPixels | None, ...] = ()
    # A summary has this, which stands for its sources and their stamps, and nothing of single files or frames.
    signature: str = ""

    @property
    def exam_name(self) -> str:
        return self.exam or self.subject

    def sources_of(self, frame: int) -> range:
        """Which of the sources hold this frame: all, unless each phase has its own."""
        if not self.ed_sources:
            return range(len(self.sources))
        return range(self.ed_sources, len(self.sources)) if frame else range(self.ed_sources)


@dataclass(frozen=True)
class ExamRef:
    """One visit. `refusal` tells of broken files that may have held a stack. The other fields are as in `StackRef`.

    `details` may have its `accession_number`, `study_uid`, `study_date` and `study_time`, and the patient's
    `age_years`, `sex`, and `height` and `weight` in whatever units they were typed.
    """

    name: str
    subject: str
    paths: tuple[str, ...]
    patient_id: str
    details: "Row"
    refusal: Failure | None = None


@dataclass
class Manifest:
    """Every source belongs to some stacks or is `left_out`. A stamp changes when its source does."""

    stacks: list[StackRef] = field(default_factory=list)
    left_out: dict[Source, Failure] = field(default_factory=dict)
    stamps: dict[Source, str] = field(default_factory=dict)
    exams: list[ExamRef] = field(default_factory=list)

    def whole(self, ref: StackRef) -> StackRef:
        """One of `stacks` with its files. The manifest of a running job holds only summaries, to save memory."""
        return ref

    def in_full(self) -> "Manifest":
        """With all its files in memory."""
        return self
