"""The error of EF that is left when a share of the exams has been corrected, with the reference as the reviewer.

    python -m benchmarks.corrections DATA [FOLD ...]

DATA is the folder that configs/starter.yaml describes. Without FOLD, the whole starter sees its ACDC test patients.
With it, each of those folds' patients is seen by the one segmenter that left them out.
"""

import json
import sys
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from benchmarks.exams import assessor
from cardiqc_ray.cine.bundle import STARTER, open_bundle
from cardiqc_ray.cine.rows import CineStack
from cardiqc_ray.cine.training.dataset import read_cases
from cardiqc_ray.core.types import Array
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.review.cine import urgency

SHARES = (0, 0.1, 0.2, 0.3, 0.5, 0.75)
_SHUFFLES = 2000


def errors_left(errors: Array) -> Array:
    """The mean over all exams, for each of SHARES, when the first so many along the last axis are put right."""
    count = errors.shape[-1]
    return np.stack([errors[..., round(share * count) :].sum(-1) / count for share in SHARES], -1)


def main(data: Path, folds: list[int]) -> None:
    bundle, split = open_bundle(None), json.loads((STARTER / "split.json").read_text())
    exams = []
    for fold in list[int | None](folds) or [None]:
        assess, patients = assessor(bundle, fold), split["test"] if fold is None else split["folds"][fold]
        for patient in (name for name in patients if name.startswith("acdc")):
            exams.append(assess(read_cases(data / patient, read_label_mapping("acdc"))[0])[0])
    queue = sorted(
        exams, key=lambda row: urgency(cast(CineStack, {**row, "flags": row["flags"].split()})), reverse=True
    )
    errors = np.array([abs((row["ef_percent"] or 0) - (row["reference_ef_percent"] or 0)) for row in queue])
    shuffled = errors_left(np.random.default_rng(0).permuted(np.tile(errors, (_SHUFFLES, 1)), axis=1))
    curves = {
        "the queue's order": errors_left(errors),
        "random order": shuffled.mean(0),
        "  5% of such orders do better than": np.percentile(shuffled, 5, axis=0),
        "the largest errors first": errors_left(np.sort(errors)[::-1]),
    }
    print(f"{len(exams)} exams, of which {sum(not row['trusted'] for row in exams)} aren't trusted.")
    print(pd.DataFrame(curves, [f"{share:.0%}" for share in SHARES]).T.round(2).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])))
