"""Reading the chosen stacks' images from INPUT again, with their masks, and checking that neither has changed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError, UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.manifest import Manifest
from cardiqc_ray.core.rows import StackRow, frame_of
from cardiqc_ray.core.types import Array, Phase, Stack
from cardiqc_ray.export.cases import ExportCase, Structure, renumbered
from cardiqc_ray.export.cohort import ChosenPhase, ChosenStack
from cardiqc_ray.export.references import ReferenceReader
from cardiqc_ray.export.request import Request
from cardiqc_ray.labelled.references import References
from cardiqc_ray.review.edited_files import refuse_edits
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.description import outermost
from cardiqc_ray.run.folder import read_run
from cardiqc_ray.run.images import find_input, frame_shifts, read_as_curated
from cardiqc_ray.run.manifests import saved_manifest
from cardiqc_ray.run.masks import read_mask
from cardiqc_ray.storage.locations import Location, is_inside
from cardiqc_ray.storage.store import Store

# Finds the stacks under INPUT, for a run of an early release that saved no list of them.
Scan = Callable[[Location], Manifest]


class _Source(NamedTuple):
    """A stack's images, whose slices have been shifted in time by `shifts`. `not_slices` are its files of masks."""

    stack: Stack
    shifts: list[int]
    not_slices: tuple[int, ...]

    def filled_in(self, frame: int) -> Array:
        """Mark a frame's slices whose images were missing. Their neighbours stand in, and nothing should learn that."""
        stack, frame_index = self.stack, self.stack.frame_numbers.index(frame)
        missing = [*stack.missing_slices, *(k for index, k in stack.missing_images if index == frame_index)]
        return np.isin(np.arange(stack.pixels.shape[1]), missing)


class CaseReader:
    """Reads a chosen stack's phases as cases, if its images and masks are still those that were judged."""

    def __init__(self, run: ReviewedRun, request: Request, structures: list[Structure], scan: Scan) -> None:
        self._folder = read_run(run.path, request.key_file)
        self._corrector, self._decisions, self._structures = run.corrector, run.decisions, structures
        source = find_input(self._folder, request.source)
        _check_outside_input(request.out, source, outermost(run.path))
        manifest = saved_manifest(self._folder) or scan(source)
        self.store = Store(source)
        self.refs = {self._folder.stack_id(ref): ref for ref in manifest.stacks}
        self._references = (
            ReferenceReader(self._folder, References(self.store, manifest)) if request.by_reference else None
        )

    def check_present(self, chosen: Sequence[ChosenStack]) -> None:
        """Raise an error at once if any of the stacks is no longer under INPUT."""
        if gone := [stack.row["stack_id"] for stack in chosen if stack.row["stack_id"] not in self.refs]:
            raise CardiqcError(
                f"{len(gone):,} of {len(chosen):,} stacks, such as {gone[0]}, are no longer under {self.store.root} as "
                "they were. Give the archive's place with --input, or run cardiqc curate again to drop them."
            )

    def read(self, chosen: ChosenStack) -> list[ExportCase]:
        stack_id = chosen.row["stack_id"]
        if not self._references:
            refuse_edits(self._folder.path, stack_id, self._corrector.kind, self._decisions.get(stack_id, ()))
        try:
            source = self._read_source(chosen.row)
            return [self._phase_case(chosen, phase, source) for phase in chosen.phases]
        except InputError as error:
            raise CardiqcError(
                f"Stack {stack_id} isn't as it was curated: {error}. Nothing was exported. Run cardiqc curate "
                f"{'--labels ' if self._references else ''}again, or leave it out: --where \"stack_id != '{stack_id}'\""
            ) from error

    def _read_source(self, row: StackRow) -> _Source:
        ref, spacing = self.refs[row["stack_id"]], self._corrector.images.spacing
        stack, not_slices = read_as_curated(self._folder, self.store, ref, row["image_id"], spacing)
        shifts = frame_shifts(self._folder, ref)
        if self._references:  # Those masks were drawn on the frames as they were recorded.
            return _Source(stack.shifted([-shift for shift in shifts]), [], not_slices)
        return _Source(stack, shifts, not_slices)

    def _phase_case(self, chosen: ChosenStack, phase: str, source: _Source) -> ExportCase:
        row, slices, stack = chosen.row, chosen.phases[phase], source.stack
        stack_id, frame = row["stack_id"], frame_of(row, phase)
        mask = read_mask(self._folder.path, stack_id, phase, stack.grid).values
        if frame not in stack.frame_numbers or mask.shape != stack.pixels.shape[1:]:
            raise BadInput("its frames or its shape have changed")
        if self._references:
            mask = self._references.read(self.refs[stack_id], frame, source.not_slices, slices.reference_id)
        elif row["corrected"]:
            mask = self._corrector.masks(row, self._decisions[stack_id]).phases[Phase(phase)].labels.values
        return self._case(stack_id, phase, frame, source, mask, slices)

    def _case(
        self, stack_id: str, phase: str, frame: int, source: _Source, mask: Array, slices: ChosenPhase
    ) -> ExportCase:
        stack = source.stack
        return ExportCase(
            stack_id,
            phase,
            frame,
            pixels=stack.pixels[stack.frame_numbers.index(frame)].astype(np.float32),
            values=renumbered(mask, self._structures),
            usable=slices.usable & ~source.filled_in(frame),
            grid=stack.grid,
            unsure=slices.left_ventricle_only[:, None, None] & ~LabelMap(mask).ventricle,
            corrected=bool(slices.corrected.any()),
            source_frames=tuple((frame + shift) % len(stack.pixels) for shift in source.shifts),
        )


def _check_outside_input(out: Location, source: Location, run: Location) -> None:
    """Refuse an --out inside INPUT, unless it is inside a run there, which a scan leaves out."""
    if is_inside(out, source) and not (is_inside(out, run) and is_inside(run, source)):
        raise UsageError("--out lies inside INPUT, where the export would be curated as new scans. Choose another.")
