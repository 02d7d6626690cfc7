"""Labelled late enhancement, read and checked before any training starts."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cardiqc_ray.archive.dicom.selection import late_stacks
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.archive.survey import Survey
from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError, NotLate, NotOurs, ReferenceMask, UsageError
from cardiqc_ray.core.manifest import StackRef, Status
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.labelled.references import References, check_shape
from cardiqc_ray.learn.repeats import merge_repeats
from cardiqc_ray.lge.preparation import usable_still
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.mask_fit import LABEL_VALUES, misfit
from cardiqc_ray.report.pages import counted
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import Store

_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class LgeDataset:
    """`exams` are by key, in its order. `left_out` has a reason for each stack that isn't ours.

    `repeats` has, for each further copy of a scan, the name of the one that is used.
    """

    exams: dict[str, LgeCase]
    left_out: dict[str, str]
    repeats: dict[str, str]


def read_exams(root: Location, misfits_stop: bool = True) -> LgeDataset:
    """Every stack under `root` that has a mask, each scan once. One error names those that are at fault.

    Unless `misfits_stop`, one whose mask seems not to fit its image is only left out.
    """
    if not root.is_dir():
        raise UsageError(f"{root} isn't a folder.")
    manifest = take_inventory(root, None, lambda sources: [Survey(root)(sources)], late_stacks)
    store, exams, left_out, faults = Store(root), list[LgeCase](), dict[str, str](), list[str]()
    references = References(store, manifest)
    for ref in manifest.stacks:
        name = ref.name.partition("/*.")[0]
        try:
            exams.append(_read(name, ref, store, references, BadInput if misfits_stop else NotOurs))
        except ReferenceMask:
            continue
        except InputError as error:
            if error.status == Status.FAILED:
                faults.append(f"{name}: {error}.")
            left_out[name] = str(error)
    if faults:
        rest = [f"And {len(faults) - _FAULTS_SHOWN} more."] if faults[_FAULTS_SHOWN:] else []
        raise CardiqcError("\n".join(faults[:_FAULTS_SHOWN] + rest))
    if not exams:
        example = "".join(f" {name}: {reason}." for name, reason in list(left_out.items())[:1])
        raise CardiqcError(
            f"{root} holds no labelled late enhancement.{example} Give each patient as Images/NAME.nii.gz with "
            "Contours/NAME.nii.gz, or as the pictures images/NAME/*.png with masks/NAME/*.png."
        )
    exams.sort(key=lambda exam: exam.key)
    pairs = [(later, k) for later, exam in enumerate(exams) for k in range(later) if exam.repeats(exams[k])]
    repeats = merge_repeats([exam.key for exam in exams], pairs)[1]
    distinct = {exam.key: exam for k, exam in enumerate(exams) if k not in repeats}
    return LgeDataset(distinct, left_out, {exams[k].name: exams[first].name for k, first in repeats.items()})


def _read(name: str, ref: StackRef, store: Store, references: References, of_a_misfit: type[InputError]) -> LgeCase:
    if ref.refusal:
        raise (BadInput if ref.refusal.status == Status.FAILED else NotOurs)(ref.refusal.reason)
    stack, masks = read_stack(store, ref)
    if len(stack.pixels) > 1:
        raise NotLate
    reference, pixels = references.read(ref, 0, masks), usable_still(stack).pixels[0]
    check_shape(reference.values.shape, pixels.shape)
    if not reference.labelled.all():
        raise BadInput(f"picture {reference.labelled.argmin() + 1} of {len(pixels)} has no mask")
    if strange := set(np.unique(reference.values).tolist()) - set(Tissue):
        raise BadInput(f"the mask has the value {min(strange):g}, and may have only {LABEL_VALUES}")
    tissues = TissueMap(reference.values.astype(np.uint8))
    if fault := misfit(pixels, tissues):
        raise of_a_misfit(fault)
    return LgeCase.of(name, pixels, stack.grid.aspect, tissues, stack.grid.spacing)


def distinct_exams(
    data: Location, progress: Progress, misfits_stop: bool = True
) -> tuple[dict[str, LgeCase], list[str]]:
    """And notes on those left out, which name none."""
    dataset = read_exams(data, misfits_stop)
    for name, reason in dataset.left_out.items():
        progress.say(f"{name} was left out: {reason}.")
    for repeat, first in dataset.repeats.items():
        progress.say(f"{repeat} shows the same scan as {first}, and was left out.")
    reasons = Counter([*dataset.left_out.values(), *["it shows the same scan as another"] * len(dataset.repeats)])
    return dataset.exams, [f"{counted(count, 'stack')} left out: {reason}." for reason, count in reasons.items()]
