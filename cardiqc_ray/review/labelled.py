"""Reads the stacks of a run that people accepted or corrected, as labelled data for training."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.dataset import PARTLY_LABELLED, Dataset
from cardiqc_ray.cine.training.sources import WholeCine
from cardiqc_ray.core.description import pipeline_name
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.rows import SliceRow, StackRow
from cardiqc_ray.core.types import Array, Phase, Stack
from cardiqc_ray.core.verdicts import Review, is_drawn
from cardiqc_ray.methods.stack_shape import lacks_wall
from cardiqc_ray.review.cine import CINE_REVIEW
from cardiqc_ray.review.edited_files import refuse_edits
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.description import description_of
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.tables import RunTables, check_tabled
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class ReviewedStack:
    """A stack that a person accepted or corrected, with its row of the stacks table and its final masks.

    `image` has only the phases' frames. `labelled` has the structures that each mask marks, since a mask from a file
    may lack some. For each slice, `rejected` says that it isn't kept, and `vouched` that a person accepted, kept or
    drew it. `cine` leads to all its frames, if it has more than those.
    """

    row: StackRow
    image: Stack
    masks: dict[Phase, LabelMap]
    labelled: dict[Phase, frozenset[Label]]
    rejected: dict[Phase, Array]
    vouched: dict[Phase, Array]
    cine: WholeCine | None


def reviewed_stacks(
    run: Location, source: Location | str | None = None, key_file: Path | None = None
) -> Iterator[ReviewedStack]:
    """Yield the stacks that were accepted or corrected, and not rejected. `source` is where INPUT is, if it moved."""
    if (name := pipeline_name(check_tabled(run))) != CINE.name:
        raise UsageError(f"{run} is an {name} run, and this takes a run of cardiqc curate.")
    images = SourceImages(run, CINE.section, source, key_file)
    reviewed = ReviewedRun.of(RunTables.open(run, CINE), CINE_REVIEW, images)
    stacks: list[StackRow] = reviewed.stacks.to_pylist()
    for row in stacks:
        wanted = row["review"] == Review.KEEP or (row["corrected"] and row["review"] is None)
        if not (wanted and row["status"] == Status.OK):
            continue
        decisions = reviewed.decisions[row["stack_id"]]
        refuse_edits(run, row["stack_id"], CINE_REVIEW, decisions)
        masked, slices = reviewed.corrector.masks(row, decisions), reviewed.rows_under(row, decisions).rows.slices
        slices_of = {
            phase: [slice_row for slice_row in slices if slice_row["phase"] == phase] for phase in masked.phases
        }
        yield ReviewedStack(
            row,
            images.stack(row).with_phases({phase: mask.frame for phase, mask in masked.phases.items()}),
            masked.masks,
            {phase: _structures(labels) for phase, labels in masked.masks.items()},
            {phase: np.array([not slice_row["keep"] for slice_row in rows]) for phase, rows in slices_of.items()},
            {phase: np.array(list(map(_is_vouched, rows))) for phase, rows in slices_of.items()},
            WholeCine.of(images.source, images.refs[row["stack_id"]], images.spacing),
        )


def _structures(labels: LabelMap) -> frozenset[Label]:
    """List what a mask marks. A wall that is drawn in only some slices would teach that the others have none."""
    unlabelled = {Label.COMPACT, Label.TRABECULAE} if lacks_wall(labels) else set()
    return frozenset(map(Label, np.unique(labels.values))) - {Label.BACKGROUND} - unlabelled


def _is_vouched(row: SliceRow) -> bool:
    return row["keep"] and (row["review"] == Review.KEEP or is_drawn(row))


@dataclass(frozen=True)
class ReviewedRunReader:
    """Reads a reviewed run as labelled data, for `read_sets`.

    `source` is the run's INPUT if that has moved, and `key_file` holds the key that the run was curated with.
    """

    source: Location | str | None = None
    key_file: Path | None = None

    @property
    def has_options(self) -> bool:
        return bool(self.source or self.key_file)

    def __call__(self, run: Location) -> Dataset:
        """Return the run's cases. An exam is named by its `stack_id`, and a patient by their `subject_id`."""
        expert_trabeculae = description_of(run)["bundle"].get("trabeculae") == "labelled"
        left_aside = Counter[str]()
        stacks = reviewed_stacks(run, self.source, self.key_file)
        cases = [case for stack in stacks for case in _cases(stack, expert_trabeculae, left_aside)]
        if not cases:
            raise CardiqcError(
                f"No reviewer has accepted or corrected a mask of {run}. Do that in cardiqc review first."
            )
        return Dataset(cases, ["reviewed run"], left_aside)


def _cases(reviewed: ReviewedStack, expert_trabeculae: bool, left_aside: Counter[str]) -> Iterator[Case]:
    """Yield one case if every slice is usable and all phases mark the same structures, and else one for each phase."""
    image, name = reviewed.image, reviewed.row["stack_id"]
    n_slices = image.pixels.shape[1]
    untaught = set() if expert_trabeculae else {Label.TRABECULAE}
    labelled = {phase: structures - untaught for phase, structures in reviewed.labelled.items()}
    usable = {phase: np.flatnonzero(_usable_slices(reviewed, phase)) for phase in image.phases}
    if unused := sum(n_slices - len(slices) for slices in usable.values()):
        left_aside["slices that no reviewer vouched for"] += unused
    together = not unused and len(set(labelled.values())) == 1
    for phases in [list(image.phases)] if together else [[phase] for phase in image.phases]:
        slices, structures = usable[phases[0]], labelled[phases[0]]
        frames = [image.phases[phase] for phase in phases]
        stack = Stack(
            image.pixels[frames][:, slices],
            image.grid,
            tuple(image.frame_numbers[frame] for frame in frames),
            {phase: k for k, phase in enumerate(phases)} if together else {Phase.SINGLE: 0},
            () if len(slices) == n_slices else (PARTLY_LABELLED,),
        )
        masks = tuple(reviewed.masks[phase][slices] for phase in phases)
        case = Case(name, reviewed.row["subject_id"], reviewed.row["group"], stack, masks, reviewed=True)
        cine = reviewed.cine if Phase.ES in stack.phases else None
        case = replace(case.for_structures(structures), labelled=structures, cine=cine, bsa_m2=reviewed.row["bsa_m2"])
        if all(labels.cavity.any() for labels in case.labels):
            named = None if Phase.SINGLE in phases else phases[0]
            yield case if together else replace(case, name=f"{name}/{phases[0]}", named=named)


def _usable_slices(reviewed: ReviewedStack, phase: Phase) -> Array:
    """Mark the slices of a phase that can be learnt from: neither rejected, nor filled in for a missing image.

    A reviewer who vouched for one slice had the whole phase in view, so that counts for all of its slices.
    """
    image = reviewed.image
    filled_in = [*image.missing_slices, *(k for frame, k in image.missing_images if frame == image.phases[phase])]
    acquired = ~np.isin(np.arange(image.pixels.shape[1]), filled_in)
    return reviewed.vouched[phase].any() & ~reviewed.rejected[phase] & acquired
