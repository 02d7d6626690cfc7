"""Whether two runs of the same stacks came to the same results."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Row
from cardiqc_ray.methods.shapes import dice


def agreement(run: Path, reference: Path) -> Row:
    """Over the masks and slices of `reference`. What `run` lacks of them counts as disagreement."""
    overlaps = list[float]()
    for path in (reference / "masks").iterdir():
        theirs = _labels(path)
        ours = _labels(own) if (own := run / "masks" / path.name).exists() else LabelMap(0 * theirs.values)
        pairs = (ours.cavity, theirs.cavity), (ours.myocardium, theirs.myocardium)
        overlaps += [dice(one, other) for one, other in pairs if one.any() or other.any()]
    found, expected = _verdicts(run), _verdicts(reference)
    same = [found.get(key) == verdict for key, verdict in expected.items()]
    return {"slices": len(same), "mean_dice": float(np.mean(overlaps)), "same_verdicts": float(np.mean(same))}


def _labels(path: Path) -> LabelMap:
    return LabelMap(np.asarray(nibabel.Nifti1Image.from_filename(path).dataobj))


def _verdicts(run: Path) -> dict[tuple[object, ...], tuple[object, ...]]:
    table = pd.read_parquet(run / "tables/slices", columns=["stack_id", "phase", "slice_index", "keep", "quality"])
    return {row[:3]: row[3:] for row in table.itertuples(index=False, name=None)}
