"""Reading the chosen stacks' images from INPUT again, with their masks, and checking that neither has changed."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError, UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.manifest import Manifest
from cardiqc_ray.core.rows import StackRow, frame_of
from cardiqc_ray.core.types import Array, Phase, Stack, shift_slices
from cardiqc_ray.export.cases import OTHER_PHASE, ExportCase, Structure, renumbered
from cardiqc_ray.export.cohort import ChosenPhase, ChosenStack
from cardiqc_ray.export.frames import faulted_before_a_move, left_ventricle_fits, right_ventricle_fits
from cardiqc_ray.export.kind import ExportKind
from cardiqc_ray.export.outcome import OtherFrames
from cardiqc_ray.export.references import ReferenceReader
from cardiqc_ray.export.request import Request
from cardiqc_ray.labelled.references import References
from cardiqc_ray.review.decisions import applying
from cardiqc_ray.review.edited_files import refuse_edits
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.description import outermost
from cardiqc_ray.run.folder import read_run
from cardiqc_ray.run.images import find_input, frame_shifts, read_as_curated
from cardiqc_ray.run.manifests import saved_manifest
from cardiqc_ray.run.masks import model_file, read_mask
from cardiqc_ray.run.stack_files import mask_name, right_ventricle_of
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

    def __init__(
        self,
        run: ReviewedRun,
        kind: ExportKind,
        request: Request,
        structures: list[Structure],
        scan: Scan,
        other_frames: OtherFrames | None,
    ) -> None:
        """Given `other_frames`, it reads the frames beside ED and ES too, and counts them there."""
        self._all_frames_mask, self._other_frames = kind.all_frames_mask, other_frames
        self._has_pictures = request.format.is_pictures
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
            masks = {phase: self._phase_mask(chosen, phase, source) for phase in chosen.phases}
            cases = [
                self._case(stack_id, phase, frame_of(chosen.row, phase), source, masks[phase], slices)
                for phase, slices in chosen.phases.items()
            ]
            if self._other_frames:
                cases += self._other_cases(chosen, source, masks.values(), self._other_frames)
            return cases
        except InputError as error:
            raise CardiqcError(
                f"Stack {stack_id} isn't as it was curated: {error}. Nothing was exported. Run cardiqc curate "
                f"{'--labels ' if self._references else ''}again, or leave it out: --where \"stack_id != '{stack_id}'\""
            ) from error

    def _read_source(self, row: StackRow) -> _Source:
        ref, spacing = self.refs[row["stack_id"]], self._corrector.images.spacing
        stack, not_slices = read_as_curated(self._folder, self.store, ref, row["image_id"], spacing)
        # Reference masks were drawn on the frames as they were recorded.
        shifts = [] if self._references else frame_shifts(self._folder, ref)
        return _Source(stack.shifted(shifts), shifts, not_slices)

    def _phase_mask(self, chosen: ChosenStack, phase: str, source: _Source) -> LabelMap:
        row, slices, stack = chosen.row, chosen.phases[phase], source.stack
        stack_id, frame = row["stack_id"], frame_of(row, phase)
        mask = read_mask(self._folder.path, stack_id, phase, stack.grid).values
        if frame not in stack.frame_numbers or mask.shape != stack.pixels.shape[1:]:
            raise BadInput("its frames or its shape have changed")
        if self._references:
            mask = self._references.read(self.refs[stack_id], frame, source.not_slices, slices.reference_id)
        elif row["corrected"]:
            mask = self._corrector.masks(row, self._decisions[stack_id]).phases[Phase(phase)].labels.values
        return LabelMap(mask)

    def _other_cases(
        self, chosen: ChosenStack, source: _Source, phase_masks: Collection[LabelMap], counts: OtherFrames
    ) -> list[ExportCase]:
        """Make a case of each frame beside ED and ES in which some of the left ventricle can be learnt from."""
        row, stack, phases = chosen.row, source.stack, chosen.phases.values()
        if not (frame_count := max((row["n_frames"] or 0) - 2, 0)):
            return []
        if len(phases) < 2:
            counts.left_out["they need both ED and ES, and only one of those is exported"] += frame_count
            return []
        all_masks, phase_frames = self._read_all_frames(row, source), [frame_of(row, phase) for phase in chosen.phases]
        decisions = applying(row, self._decisions.get(row["stack_id"], ()))
        vouched = ~faulted_before_a_move(decisions, stack.pixels.shape[1])
        for slices, frame in zip(phases, phase_frames, strict=True):
            vouched &= slices.usable & slices.speaks_for_other_frames & ~source.filled_in(frame)
        right_in_doubt = np.any([slices.left_ventricle_only for slices in phases], 0)
        nothing, cases = np.zeros_like(vouched), []
        for frame, mask in zip(stack.frame_numbers, map(LabelMap, all_masks), strict=True):
            if frame in phase_frames:
                continue
            has_left = mask.ventricle.any((1, 2))
            left_only = right_in_doubt | ~right_ventricle_fits(mask, phase_masks)
            usable = vouched & left_ventricle_fits(mask, phase_masks)
            usable &= ~left_only | (has_left & (not self._has_pictures))
            slices = ChosenPhase(usable, left_only, nothing, None, nothing)
            case = self._case(row["stack_id"], OTHER_PHASE, frame, source, mask, slices)
            if (case.usable & has_left).any():
                cases.append(case)
            else:
                counts.left_out["no slice of the left ventricle is usable in them"] += 1
        counts.exported += len(cases)
        return cases

    def _read_all_frames(self, row: StackRow, source: _Source) -> Array:
        """Read the model's mask (frame, slice, row, column), with its slices in time as the images are."""
        run, stack_id, name = self._folder.path, row["stack_id"], self._all_frames_mask
        assert name
        record = self._corrector.model_record(row)
        # No record has a copy of these files, and without the second one the right ventricle would be background.
        for wanted in [name, *({right_ventricle_of(name)} & record.mask_hashes.keys())]:
            if not model_file(run, stack_id, wanted, record):
                raise BadInput(f"{mask_name(stack_id, wanted)} is missing, or isn't as the model wrote it")
        values = read_mask(run, stack_id, name, source.stack.grid, record).values
        if values.shape != source.stack.pixels.shape:
            raise BadInput("its frames or its shape have changed")
        return shift_slices(values, source.shifts)

    def _case(
        self, stack_id: str, phase: str, frame: int, source: _Source, mask: LabelMap, slices: ChosenPhase
    ) -> ExportCase:
        stack = source.stack
        return ExportCase(
            stack_id,
            phase,
            frame,
            pixels=stack.pixels[stack.frame_numbers.index(frame)].astype(np.float32),
            values=renumbered(mask.values, self._structures),
            usable=slices.usable & ~source.filled_in(frame),
            grid=stack.grid,
            unsure=slices.left_ventricle_only[:, None, None] & ~mask.ventricle,
            corrected=bool(slices.corrected.any()),
            source_frames=tuple((frame + shift) % len(stack.pixels) for shift in source.shifts),
        )


def _check_outside_input(out: Location, source: Location, run: Location) -> None:
    """Refuse an --out inside INPUT, unless it is inside a run there, which a scan leaves out."""
    if is_inside(out, source) and not (is_inside(out, run) and is_inside(run, source)):
        raise UsageError("--out lies inside INPUT, where the export would be curated as new scans. Choose another.")
