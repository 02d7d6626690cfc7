"""Reads a folder of labelled late enhancement, and checks it before any training starts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cardiqc_ray.archive.dicom.selection import late_stacks
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError, NotLate, NotOurs, ReferenceMask, UsageError
from cardiqc_ray.core.manifest import StackRef, Status
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.labelled.layouts import DataCheck, Misfit
from cardiqc_ray.labelled.references import References, check_shape
from cardiqc_ray.learn.data_check import raise_for_faults
from cardiqc_ray.learn.repeats import find_repeats
from cardiqc_ray.lge.preparation import usable_still
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.likeness import alike
from cardiqc_ray.lge.training.mask_fit import LABEL_VALUES, misfit
from cardiqc_ray.report.pages import counted
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import Store

_MAX_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class LgeDataset:
    """The labelled stacks of a folder, each scan once. `exams` maps each case's key to it, in the order of the keys.

    `left_out` maps the name of each stack that isn't late enhancement, or whose mask doesn't fit, to the reason.
    `repeats` maps the name of each further copy of a scan to that of the copy that is used.
    """

    exams: dict[str, LgeCase]
    left_out: dict[str, str]
    repeats: dict[str, str]


def read_exams(root: Location, without_misfits: bool = False) -> LgeDataset:
    """Read every stack under `root` that has a mask.

    One error names the stacks that are at fault. `without_misfits` is as in `raise_for_faults`.
    """
    if not root.is_dir():
        raise UsageError(f"{root} isn't a folder.")
    manifest = take_inventory(root, late_stacks)
    store, findings = Store(root), DataCheck()
    references = References(store, manifest)
    cases, left_out = list[LgeCase](), dict[str, str]()
    for ref in manifest.stacks:
        name = ref.name.partition("/*.")[0]
        try:
            cases.append(_read_case(name, ref, store, references))
        except ReferenceMask:
            continue
        except InputError as error:
            if error.status == Status.FAILED:
                findings.record(name, error)
            left_out[name] = str(error)
    raise_for_faults(findings, len(cases), without_misfits, _MAX_FAULTS_SHOWN)
    if not cases:
        example = "".join(f" {name}: {reason}." for name, reason in list(left_out.items())[:1])
        raise CardiqcError(
            f"{root} holds no labelled late enhancement.{example} Give each patient as Images/NAME.nii.gz with "
            "Contours/NAME.nii.gz, or as the pictures images/NAME/*.png with masks/NAME/*.png."
        )
    distinct, repeats = without_repeats(sorted(cases, key=lambda case: case.key))
    return LgeDataset({case.key: case for case in distinct}, left_out, repeats)


def _read_case(name: str, ref: StackRef, store: Store, references: References) -> LgeCase:
    if ref.refusal:
        raise (BadInput if ref.refusal.status == Status.FAILED else NotOurs)(ref.refusal.reason)
    stack, masks = read_stack(store, ref)
    if len(stack.pixels) > 1:
        raise NotLate
    reference, pixels = references.read(ref, 0, masks), usable_still(stack).pixels[0]
    check_shape(reference.values.shape, pixels.shape)
    if not reference.labelled.all():
        raise BadInput(f"picture {reference.labelled.argmin() + 1} of {len(pixels)} has no mask")
    if unknown_values := set(np.unique(reference.values).tolist()) - set(Tissue):
        raise BadInput(f"the mask has the value {min(unknown_values):g}, and may have only {LABEL_VALUES}")
    tissues = TissueMap(reference.values.astype(np.uint8))
    if fault := misfit(pixels, tissues):
        raise Misfit(fault)
    return LgeCase.of(name, pixels, stack.grid.aspect, tissues, stack.grid.spacing)


def without_repeats(cases: Sequence[LgeCase]) -> tuple[list[LgeCase], dict[str, str]]:
    """Return each scan once, and a map from the name of each repeat to that of the case which it repeats."""
    alike_pairs = (
        (later, earlier)
        for earlier, later in combinations(range(len(cases)), 2)
        if alike(cases[later].likeness, cases[earlier].likeness)
    )
    originals = find_repeats(cases, alike_pairs).originals
    distinct = [case for k, case in enumerate(cases) if k not in originals]
    return distinct, {cases[k].name: cases[original].name for k, original in originals.items()}


def distinct_exams(
    data: Location, progress: Progress, without_misfits: bool = False
) -> tuple[dict[str, LgeCase], list[str]]:
    """Read the exams for a command, and tell the user which were left out.

    Also return notes that count those by reason. The notes are published, so they name nobody.
    """
    dataset = read_exams(data, without_misfits)
    for name, reason in dataset.left_out.items():
        progress.say(f"{name} was left out: {reason}.")
    for repeat, original in dataset.repeats.items():
        progress.say(f"{repeat} shows the same scan as {original}, and was left out.")
    reasons = Counter([*dataset.left_out.values(), *["it shows the same scan as another"] * len(dataset.repeats)])
    return dataset.exams, [f"{counted(count, 'stack')} left out: {reason}." for reason, count in reasons.items()]
