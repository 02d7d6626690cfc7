"""Reading the chosen stacks' images from INPUT again, with their masks, and checking that neither has changed."""

from collections.abc import Callable, Sequence

import numpy as np

from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError, UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.manifest import Manifest
from cardiqc_ray.core.rows import frame_of
from cardiqc_ray.core.types import Phase, Stack
from cardiqc_ray.export.cases import ExportCase, Structure, renumbered
from cardiqc_ray.export.cohort import ChosenStack
from cardiqc_ray.export.references import ReferenceReader
from cardiqc_ray.export.request import Request
from cardiqc_ray.labelled.references import References
from cardiqc_ray.review.edited_files import refuse_edits
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.description import outermost
from cardiqc_ray.run.folder import read_run
from cardiqc_ray.run.images import find_input, read_as_curated
from cardiqc_ray.run.manifests import saved_manifest
from cardiqc_ray.run.masks import read_mask
from cardiqc_ray.storage.locations import Location, is_inside
from cardiqc_ray.storage.store import Store

# Finds the stacks under INPUT, for a run of an early release that saved no list of them.
Scan = Callable[[Location], Manifest]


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
        stack_id, spacing = chosen.row["stack_id"], self._corrector.images.spacing
        if not self._references:
            refuse_edits(self._folder.path, stack_id, self._corrector.kind, self._decisions.get(stack_id, ()))
        try:
            stack, not_slices = read_as_curated(
                self._folder, self.store, self.refs[stack_id], chosen.row["image_id"], spacing
            )
            return [self._case(chosen, phase, stack, not_slices) for phase in chosen.phases]
        except InputError as error:
            raise CardiqcError(
                f"Stack {stack_id} isn't as it was curated: {error}. Nothing was exported. Run cardiqc curate "
                f"{'--labels ' if self._references else ''}again, or leave it out: --where \"stack_id != '{stack_id}'\""
            ) from error

    def _case(self, chosen: ChosenStack, phase: str, stack: Stack, not_slices: tuple[int, ...]) -> ExportCase:
        row, slices = chosen.row, chosen.phases[phase]
        stack_id, frame = row["stack_id"], frame_of(row, phase)
        mask = read_mask(self._folder.path, stack_id, phase, stack.grid).values
        if frame not in stack.frame_numbers or mask.shape != stack.pixels.shape[1:]:
            raise BadInput("its frames or its shape have changed")
        if self._references:
            mask = self._references.read(self.refs[stack_id], frame, not_slices, slices.reference_id)
        elif row["corrected"]:
            mask = self._corrector.masks(row, self._decisions[stack_id]).phases[Phase(phase)].labels.values
        frame_index = stack.frame_numbers.index(frame)
        # Missing images were filled in from their neighbours, and nothing should be learnt from those.
        filled_in = [*stack.missing_slices, *(k for index, k in stack.missing_images if index == frame_index)]
        return ExportCase(
            stack_id,
            phase,
            frame,
            pixels=stack.pixels[frame_index].astype(np.float32),
            values=renumbered(mask, self._structures),
            usable=slices.usable & ~np.isin(np.arange(stack.pixels.shape[1]), filled_in),
            grid=stack.grid,
            unsure=slices.left_ventricle_only[:, None, None] & ~LabelMap(mask).ventricle,
            corrected=bool(slices.corrected.any()),
        )


def _check_outside_input(out: Location, source: Location, run: Location) -> None:
    """Refuse an --out inside INPUT, unless it is inside a run there, which a scan leaves out."""
    if is_inside(out, source) and not (is_inside(out, run) and is_inside(run, source)):
        raise UsageError("--out lies inside INPUT, where the export would be curated as new scans. Choose another.")
