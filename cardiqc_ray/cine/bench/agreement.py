"""Measures how far two runs of the same stacks agree."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

from cardiqc_ray.cine.bench.figures import Agreement
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.methods.shapes import dice


def agreement(run: Path, reference: Path) -> Agreement:
    """Compare `run` with `reference`, on the masks and slices of the latter. Those that `run` lacks disagree."""
    overlaps = list[float]()
    for path in (reference / "masks").iterdir():
        true_mask = _labels(path)
        counterpart = run / "masks" / path.name
        mask = _labels(counterpart) if counterpart.exists() else LabelMap(0 * true_mask.values)
        pairs = (mask.cavity, true_mask.cavity), (mask.myocardium, true_mask.myocardium)
        overlaps += [dice(first, second) for first, second in pairs if first.any() or second.any()]
    found, expected = _verdicts(run), _verdicts(reference)
    same = [found.get(key) == verdict for key, verdict in expected.items()]
    return {"slices": len(same), "mean_dice": float(np.mean(overlaps)), "same_verdicts": float(np.mean(same))}


def _labels(path: Path) -> LabelMap:
    return LabelMap(np.asarray(nibabel.Nifti1Image.from_filename(path).dataobj))


def _verdicts(run: Path) -> dict[tuple[object, ...], tuple[object, ...]]:
    table = pd.read_parquet(run / "tables/slices", columns=["stack_id", "phase", "slice_index", "keep", "quality"])
    return {row[:3]: row[3:] for row in table.itertuples(index=False, name=None)}
