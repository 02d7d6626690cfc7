"""Labelled scans, read and checked before any training starts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError, UsageError
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.core.types import Array, Label, LabelMap
from cardiqc_ray.io import acdc
from cardiqc_ray.io.label_maps import Legend
from cardiqc_ray.io.locations import Location
from cardiqc_ray.io.nifti import nifti_stem, read_nifti
from cardiqc_ray.io.store import Store
from cardiqc_ray.io.walk import natural
from cardiqc_ray.methods.shapes import ring_closure
from cardiqc_ray.training.cases import Case


def read_cases(root: Location, legend: Legend, groups: Mapping[str, str] | None = None) -> list[Case]:
    """Every patient folder in ACDC's layout under `root`. One error names all that are at fault."""
    if not {Label.COMPACT, Label.CAVITY} <= set(legend.meanings.values()):
        raise UsageError(f'The label map "{legend.name}" must give a value for the myocardium and one for the cavity.')
    if not root.is_dir():
        raise UsageError(f"{root} isn't a folder.")
    cases, faults, folders = [], [], defaultdict[str, list[str]](list)
    for source, _ in Store(root).files():
        path = PurePosixPath(source.path)
        folders[str(path.parent)].append(path.name)
    for folder, names in sorted(folders.items(), key=lambda entry: natural(entry[0])):
        if acdc.INFO in names:
            patient, place = (root.resolve().name, root) if folder == "." else (folder, root / folder)
            try:
                cases.append(_read_case(patient, Store(place), names, legend))
            except InputError as error:
                faults.append(f"{patient}: {error}.")
    if faults:
        raise CardiqcError("\n".join(faults))
    if not cases:
        raise CardiqcError(
            f"{root} holds no labelled patients. Each needs a folder with {acdc.INFO}, "
            "and NAME_frameNN.nii.gz with NAME_frameNN_gt.nii.gz for ED and for ES."
        )
    if not legend.has_trabeculae:
        return [case.with_derived_trabeculae() for case in cases]
    if not any(labels.count(Label.TRABECULAE) for case in cases for labels in case.labels):
        raise UsageError(f'The label map "{legend.name}" has trabeculae, but no mask does. Pass a map without them.')
    return cases


def without_repeats(cases: Sequence[Case]) -> tuple[list[Case], dict[str, str]]:
    """Each exam once, and {repeat: the patient whose images it repeats}.

    One exam under two names, as ACDC's patient074 and patient076 are, could fall on both sides of a split.
    """
    owners: dict[str, str] = {}
    repeats = {}
    for case in cases:
        if original := next((owners[mark] for mark in case.fingerprints if mark in owners), None):
            repeats[case.patient] = original
        owners |= dict.fromkeys(case.fingerprints, original or case.patient)
    return [case for case in cases if case.patient not in repeats], repeats


def _read_case(patient: str, store: Store, files: list[str], legend: Legend) -> Case:
    info = acdc.read_info(store, Source(acdc.INFO))
    names = [name for name in files if not name.startswith(".") and not acdc.is_cine(name)]
    images = acdc.choose_images(info, [Source(name) for name in names])
    stack = acdc.read_patient(store, images, info.ed_es)
    by_stem = {nifti_stem(name): name for name in names}
    labels = []
    for (name, _), volume in zip(images, stack.pixels, strict=True):
        if not np.isfinite(volume).all() or volume.min() == volume.max():
            raise BadInput(f"{name} is constant, or has pixels that aren't numbers")
        if (mask := by_stem.get(f"{nifti_stem(name)}_gt")) is None:
            raise BadInput(f"{name} has no mask named {nifti_stem(name)}_gt.nii.gz")
        try:
            labels.append(_checked(read_nifti(store, Source(mask)).pixels, volume, legend))
        except InputError as error:
            raise BadInput(f"{mask}: {error}") from error
    return Case(patient, patient, info.group, stack, tuple(labels))


def _checked(mask: Array, volume: Array, legend: Legend) -> LabelMap:
    if mask.shape != (1, *volume.shape):
        raise BadInput(f"the mask's shape {mask.shape[:0:-1]} isn't its image's {volume.shape[::-1]}")
    labels = legend.translate(mask[0])
    if not labels.cavity.any() or not labels.myocardium.any():
        raise BadInput(f'under the label map "{legend.name}", the mask lacks a cavity or a myocardium')
    if ring_closure(labels) < 0.6 or volume[labels.cavity].mean() <= volume[labels.myocardium].mean():
        raise BadInput(
            f'under the label map "{legend.name}", the myocardium doesn\'t surround a brighter cavity. Check --labels'
        )
    return labels
