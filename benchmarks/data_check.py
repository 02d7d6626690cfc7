"""Counts how many spoilt masks the data check catches.

    python benchmarks/data_check.py ACDC

Each patient's masks are spoilt in each way. The patient is caught if the check names either phase.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.data_check import check_frame, check_phases
from cardiqc_ray.cine.training.dataset import read_dataset
from cardiqc_ray.cine.training.mask_fit import measure_fit
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.labelled.frames import Frame
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.methods.shapes import ring_closure

LABEL_MAPPING = read_label_mapping("acdc")


def centred(masks: Array, shape: tuple[int, ...]) -> Array:
    """Cut or pad the masks to this shape, so that only the pixels can show the fault."""
    lacking = np.maximum(np.subtract(shape, masks.shape), 0)
    padded = np.pad(masks, [(n // 2, n - n // 2) for n in lacking])
    starts = np.subtract(padded.shape, shape) // 2
    return padded[tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))]


# Each fault takes a patient's masks (frame, slice, row, column), and another patient's.
FAULTS: dict[str, Callable[[Array, Array], Array]] = {
    "shifted by 3 pixels": lambda masks, other: np.roll(masks, 3, 2),
    "shifted by 5 pixels": lambda masks, other: np.roll(masks, (3, 4), (2, 3)),
    "flipped top to bottom": lambda masks, other: masks[:, :, ::-1],
    "flipped left to right": lambda masks, other: masks[..., ::-1],
    "transposed": lambda masks, other: centred(masks.swapaxes(2, 3), masks.shape),
    "slices reversed": lambda masks, other: masks[:, ::-1],
    "ED and ES swapped": lambda masks, other: masks[::-1],
    "another patient's": lambda masks, other: centred(other, masks.shape),
}


def is_caught(case: Case, masks: Array) -> bool:
    ed, es = (
        Frame("", "", None, None, volume, LabelMap(mask), case.stack.grid, (), True)
        for volume, mask in zip(case.stack.pixels, masks, strict=True)
    )
    try:
        check_phases(ed, es)
        check_frame(ed, LABEL_MAPPING)
        check_frame(es, LABEL_MAPPING, systolic=True)
    except BadInput:
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acdc", type=Path)
    cases = read_dataset(parser.parse_args().acdc, LABEL_MAPPING).cases
    frames = [frame for case in cases for frame in zip(case.stack.pixels, case.labels, strict=True)]
    fits = [measure_fit(*frame) for frame in frames]
    print(f"The worst of {len(fits)} sound masks:")
    print(f"  closure {min(ring_closure(labels) for _, labels in frames):.2f}")
    for name in ("contrast", "edge", "evenness"):
        print(f"  {name} {min(getattr(fit, name) for fit in fits):.2f}")
    print(f"  gain from a shift {max(fit.best_edge / fit.edge for fit in fits):.2f}")
    masks = [np.stack([labels.values for labels in case.labels]) for case in cases]
    for name, spoil in FAULTS.items():
        caught = sum(is_caught(case, spoil(masks[k], masks[k - 1])) for k, case in enumerate(cases))
        print(f"{caught} of {len(cases)} caught: {name}")


if __name__ == "__main__":
    main()
