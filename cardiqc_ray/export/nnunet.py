"""nnU-Net v2's raw format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from nibabel.spatialimages import HeaderDataError

from cardiqc_ray.archive.volumes.nifti import affine_of, encode_nifti, grid_from_affine
from cardiqc_ray.core.types import Grid
from cardiqc_ray.export.cases import ExportCase, File, Structure


def case_files(case: ExportCase, structures: list[Structure]) -> Iterator[File]:
    grid = _plain_grid(case.grid)
    values = case.labelled(_ignore(structures))
    yield f"imagesTr/{case.name}_0000.nii.gz", encode_nifti(case.pixels, grid)
    yield f"labelsTr/{case.name}.nii.gz", encode_nifti(values, grid)


def dataset_files(
    folds: Mapping[str, int], structures: list[Structure], description: str, licence: str, channel: str
) -> Iterator[File]:
    """Yield splits_final.json and dataset.json. `folds` maps each case's name to its fold."""
    splits = [
        {
            "train": sorted(name for name in folds if folds[name] != fold),
            "val": sorted(name for name in folds if folds[name] == fold),
        }
        for fold in sorted(set(folds.values()))
    ]
    labels = {structure.name: structure.value for structure in structures}
    dataset = {
        "description": description,
        "licence": licence,
        "channel_names": {"0": channel},
        "labels": {"background": 0} | labels | {"ignore": _ignore(structures)},
        "numTraining": len(folds),
        "file_ending": ".nii.gz",
        # The default reader, SimpleITK, would straighten a stack whose slices lean.
        "overwrite_image_reader_writer": "NibabelIO",
    }
    without_validation = [{"train": sorted(folds), "val": []}]
    yield "splits_final.json", json.dumps(splits if len(splits) > 1 else without_validation, indent=1).encode() + b"\n"
    yield "dataset.json", json.dumps(dataset, indent=1).encode() + b"\n"


def _ignore(structures: list[Structure]) -> int:
    """Return the value of nnU-Net's ignore label, which must be the highest."""
    return len(structures) + 1


def _plain_grid(grid: Grid) -> Grid:
    """Make a grid with the slices on the third axis, whose affine and `pixdim` both give the spacing in mm.

    nnU-Net takes every case's axes to mean the same, and reads `pixdim` whatever its units.
    With no spacing the sizes are 1 and the units unknown, which is NIfTI's way of saying none.
    """
    affine = np.eye(4)
    if grid.nifti_header and grid.spacing:
        with suppress(ValueError, HeaderDataError):
            stated = affine_of(grid)[:, [*(axis for axis in range(3) if axis != grid.slice_axis), grid.slice_axis, 3]]
            affine = stated if np.isfinite(stated).all() and np.linalg.det(stated) else affine
    if grid.spacing:
        sizes = np.linalg.norm(affine[:3, :3], axis=0)
        # Slices that lean are nearer to each other than their centres are.
        depth = abs(np.linalg.det(affine)) / np.linalg.norm(np.cross(affine[:3, 0], affine[:3, 1]))
        if not np.allclose([depth, sizes[1], sizes[0]], grid.spacing, rtol=1e-3):
            affine[:3, :3] *= np.array(grid.spacing[::-1]) / sizes
    return grid_from_affine(affine, grid.spacing)
