"""The cine's steps that need no model: skipping other sequences, comparing the slices, and enhancing the images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cardiqc_ray.archive.reading import with_whole_cine
from cardiqc_ray.cine.bundle import Bundle
from cardiqc_ray.cine.frames import Frames
from cardiqc_ray.cine.phases import SEARCHED_SLICES, coarse_frames
from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.cine.timing import TimedStack, align_in_time, pixel_mm
from cardiqc_ray.core.config import Curation, Enhancement
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.types import Array, Grid, Phase, Stack
from cardiqc_ray.methods.contrast import is_plainly_phase_sensitive
from cardiqc_ray.methods.enhancement import enhance, to_bytes, working_shape
from cardiqc_ray.methods.image_metrics import entropy, rms_contrast, sharpness
from cardiqc_ray.methods.levels import Levels, compare_levels
from cardiqc_ray.methods.orientation import Orientation
from cardiqc_ray.methods.pixels import Framing, Padding, usable_pixels, with_padding
from cardiqc_ray.methods.time_axis import is_one_slice_in_time
from cardiqc_ray.methods.timing import Timing
from cardiqc_ray.run.job import Job
from cardiqc_ray.run.pipeline import ReadStack
from cardiqc_ray.storage.store import Store

CineJob = Job[Bundle, Curation]


@dataclass(frozen=True)
class Prepared:
    """A stack as the networks see it. Its `images` are enhanced, on the working grid, in the standard orientation.

    `plain` are the same images before enhancement. `source` are the pixels as they were read, and both leave out its
    `padding`. `native_shape` is the shape of a source slice without the padding, in the standard orientation. `metrics`
    holds each slice's image metrics, for the frames that are already known to be phases.
    """

    images: Frames
    plain: Frames
    metrics: dict[int, list[CineSlice]]
    orientation: Orientation
    native_shape: tuple[int, ...]
    grid: Grid
    frame_numbers: tuple[int, ...]
    phases: dict[Phase, int]
    flags: tuple[str, ...]
    padding: Padding
    missing_slices: tuple[int, ...]
    missing_images: tuple[tuple[int, int], ...]
    source: Array
    times_ms: tuple[float, ...]
    timing: Timing | None = None
    levels: Levels | None = None

    def on_source_grid(self, values: Array) -> Array:
        """Put an array (slice, row, column) of `native_shape` back in the source's orientation, with its padding."""
        return with_padding(self.orientation.undo(values), self.padding)

    def metrics_of(self, frame: int) -> list[CineSlice]:
        """Return the image metrics of each slice of a frame, before and after enhancement."""
        return self.metrics.get(frame) or list(map(_image_metrics, self.plain[frame], self.images[frame]))


def skip_late_enhancement(job: CineJob, loaded: ReadStack) -> ReadStack:
    """Skip a still stack whose pixels show that it is no cine. A DICOM stack's header has already said what it is."""
    if loaded.format == "dicom" or len(loaded.stack.pixels) > 1:
        return loaded
    (volume,) = usable_pixels(loaded.stack).pixels
    if is_plainly_phase_sensitive(volume):
        raise NotOurs("late enhancement, not cine: its air is mid-grey. cardiqc infarct predict is for that")
    if is_one_slice_in_time(volume):
        raise NotOurs("the frames of one slice, saved as if they were slices. A cine's axes are x, y, slice and time")
    return loaded


def read_other_frames(job: CineJob, loaded: ReadStack) -> ReadStack:
    """Read the whole cine that lies beside an ACDC patient's ED and ES, if there is one."""
    return replace(loaded, stack=with_whole_cine(Store(job.source), loaded.stack, loaded.cine))


def align_slices(job: CineJob, loaded: ReadStack) -> TimedStack:
    """Compare the slices' timing, and shift any that was recorded out of time with the others."""
    return align_in_time(loaded.stack)


def enhance_stack(job: CineJob, timed: TimedStack) -> Prepared:
    prepared = replace(prepare(timed.stack, job.bundle.index.recipe.enhancement), timing=timed.timing)
    if not prepared.phases:
        # The search for ED and ES needs most of these images. Making them now spares the process that holds the models.
        frames, slices = prepared.images.shape[:2]
        middle = range(slices)[max(slices - SEARCHED_SLICES, 0) // 2 :][:SEARCHED_SLICES]
        for frame in coarse_frames(frames):
            prepared.images.slices(frame, middle)
    return prepared


def check_levels(job: CineJob, prepared: Prepared) -> Prepared:
    """Compare each slice with the one before it, which shows a level that was taken twice or skipped."""
    return replace(prepared, levels=compare_levels(prepared.source, pixel_mm(prepared.grid, prepared.source)))


def prepare(stack: Stack, config: Enhancement) -> Prepared:
    """Bring a stack to the standard field of view, orientation and size, and enhance it."""
    stack = usable_pixels(stack)
    framing = Framing.standard_for(stack, config)
    first = framing.apply(stack.pixels[0])
    orientation = Orientation.standard_for(first.mean(0))
    native_shape = orientation.apply(first[0]).shape
    aspect = 1 / stack.grid.aspect if orientation.swap else stack.grid.aspect
    size = working_shape(native_shape, aspect, config.size)
    plain = Frames(partial(_plain_slices, stack.pixels, framing, orientation, size), (*stack.pixels.shape[:2], *size))
    prepared = Prepared(
        Frames(partial(_enhanced_slices, plain, config), plain.shape),
        plain,
        {},
        orientation,
        native_shape,
        stack.grid,
        stack.frame_numbers,
        stack.phases,
        stack.flags,
        framing.padding,
        stack.missing_slices,
        stack.missing_images,
        stack.pixels,
        stack.times_ms,
    )
    measured = stack.phases.values() if len(plain) > 1 else [0]
    return replace(prepared, metrics={frame: prepared.metrics_of(frame) for frame in measured})


def _plain_slices(
    pixels: Array, framing: Framing, orientation: Orientation, size: tuple[int, int], frame: int, indices: Sequence[int]
) -> dict[int, Array]:
    """Make all of a frame's slices, since they share the window, which is most of the work."""
    return {k: to_bytes(orientation.apply(image), size) for k, image in enumerate(framing.apply(pixels[frame]))}


def _enhanced_slices(plain: Frames, config: Enhancement, frame: int, indices: Sequence[int]) -> dict[int, Array]:
    return {k: enhance(image, config) for k, image in zip(indices, plain.slices(frame, indices), strict=True)}


def _image_metrics(before: Array, after: Array) -> CineSlice:
    return CineSlice(
        entropy_before=entropy(before),
        entropy_after=entropy(after),
        rms_contrast_before=rms_contrast(before),
        rms_contrast_after=rms_contrast(after),
        sharpness_before=sharpness(before),
        sharpness_after=sharpness(after),
    )
