"""What the review needs to know of a kind of run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cardiqc_ray.core.corrections import FrameMask
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Phase, Row
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.storage.locations import Location

# From a run, a stack's row and the frame of each phase, to the model's masks of those frames.
SegmentFrames = Callable[[ReviewedRun, Row, Mapping[Phase, int]], dict[Phase, FrameMask]]


@dataclass(frozen=True)
class ReviewLayout:
    """`open` takes a run's folder, its INPUT if that has moved, and its key file.

    Stacks are reviewed by their `urgency`, and slices by their `risk`, the largest first. `words` are for the page's
    scripts, and `regions` gives the outlines that they name. `of_a_slice` are the further columns that the page shows.
    """

    open: Callable[[Location, Location | str | None, Path | None], ReviewedRun]
    urgency: Callable[[Row], tuple[float, ...]]
    risk: Callable[[pa.Table], Array]
    regions: Callable[[LabelMap], dict[str, Array]]
    words: Row
    of_a_slice: tuple[str, ...]
    segment_frames: SegmentFrames | None = None
