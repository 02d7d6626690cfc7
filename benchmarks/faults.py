"""How often a real cine with a simulated fault is both trusted and wrong.

    python -m benchmarks.faults COPIES STUDY...

Each STUDY is a folder of DICOM files with one short-axis cine. It gets each of the simulator's faults COPIES times. The
verdict learnt from beats that were made from ED and ES alone, so this checks it on real ones.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import cardiqc_ray
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.cine.rows import CineStack
from cardiqc_ray.cine.training.verdict_examples import errors_between, exceeds
from cardiqc_ray.cine.training.verdict_protocol import WRONG_FROM
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Json, Spacing
from cardiqc_ray.methods.stack_shape import base_comes_first
from cardiqc_ray.phantom.faults import FAULTS, Scan, resampled_with_old_spacing
from cardiqc_ray.storage.store import Store


def analysed(pixels: Array, spacing: Spacing) -> tuple[CineStack, list[LabelMap]]:
    found = cardiqc_ray.analyse(pixels.T, spacing[::-1])
    return found.measures, [LabelMap(mask.T) for name, mask in found.masks.items() if name in ("ED", "ES")]


def outcomes(study: Path, copies: int) -> Iterator[Json]:
    (ref,) = take_inventory(study).stacks
    stack = read_stack(Store(study), ref)[0]
    assert (spacing := stack.grid.spacing)  # noqa: RUF018
    pixels = (stack.pixels / np.percentile(stack.pixels, 99.9)).clip(0, 1).astype(np.float32)
    if not base_comes_first(analysed(pixels, spacing)[1]):
        pixels = pixels[:, ::-1]
    intact, masks = analysed(pixels, spacing)
    print(f"{study.name}: uncertainty {intact['uncertainty']:.2f}. {intact['doubt'] or 'Trusted'}.")
    scan = Scan(pixels, stack.grid, masks[0], intact["ed_frame"] or 0, intact["es_frame"] or 0)
    # An array comes with no height and weight, without which a wrong spacing can't be told.
    for fault in (fault for fault in FAULTS if fault is not resampled_with_old_spacing):
        for seed in range(copies):
            try:
                found = analysed(fault(scan, np.random.default_rng([seed, *study.name.encode()])).pixels, spacing)[0]
            except CardiqcError:
                trusted = wrong = False
            else:
                trusted, wrong = bool(found["trusted"]), exceeds(errors_between(found, intact), WRONG_FROM)
            yield {"fault": fault.__name__, "copies": 1, "wrong": wrong, "trusted": trusted, "both": trusted and wrong}


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    rows = [row for study in sys.argv[2:] for row in outcomes(Path(study), int(sys.argv[1]))]
    table = pd.DataFrame(rows).groupby("fault", sort=False).sum()
    table.loc["all"] = table.sum()
    print(table.to_string())
