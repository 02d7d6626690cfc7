"""Which stacks an infarct bundle takes, and its segments on phantoms: python -m benchmarks.infarcts DATA [--every N]

DATA holds `emidec/png`, and cines with their masks in folders of patients under `acdc`, `acdc-more` and `children`.
Each stack goes through the steps of `infarct predict` with no header to vouch for it.
"""

import argparse
import gzip
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import nibabel
import numpy as np

from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.pipeline import Analysis
from cardiqc_ray.core.types import Array, Grid, Spacing, Stack
from cardiqc_ray.lge.bundle import open_infarct_bundle
from cardiqc_ray.lge.config import PredictSettings
from cardiqc_ray.lge.phantom import late_enhancement
from cardiqc_ray.lge.pipeline import LGE
from cardiqc_ray.lge.segments import landmark_columns, segment_rows
from cardiqc_ray.lge.steps import LgeModels, Still
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.lge.training.dataset import read_exams
from cardiqc_ray.lge.training.likeness import alike
from cardiqc_ray.lge.training.magnitude import magnitude_copy
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.run.job import Job
from cardiqc_ray.run.steps import run_steps
from cardiqc_ray.storage.locations import locate


def analysed(models: LgeModels, pixels: Array, spacing: Spacing | None = None) -> Analysis | None:
    try:
        return run_steps(LGE.on_models, models, Still(Stack(pixels[None], Grid(spacing), (0,)), vouched=False))
    except NotOurs:
        return None


def count_taken(title: str, models: LgeModels, stacks: Iterable[Array]) -> None:
    counts = Counter[str]()
    for pixels in stacks:
        counts["all"] += 1
        if found := analysed(models, pixels):
            known = sum(row["transmurality"] is not None for row in found.further["segments"])
            counts.update(["taken", *["with all 16 segments"] * (known == 16), *found.columns["flags"]])
    print(f"{title}: {counts.pop('taken', 0)} of {counts.pop('all')} taken.", dict(counts), flush=True)


def on_phantoms(models: LgeModels, brightness: float) -> None:
    """The phantom has no front or back, so the same side of the septum is called anterior in both masks."""
    errors, right = [], []
    for seed, depth in enumerate([0.3, 0.5, 0.75, 1] * 3):
        heart = Heart(wall=10, frames=1, seed=seed)
        stack, truth = late_enhancement(heart, 0.3, depth, seed * 2 * math.pi / 12, brightness)
        found = analysed(models, stack.pixels[0], heart.spacing)
        assert found
        right_ventricle = heart.render(right_ventricle=True)[1].right_ventricle[0, 1:-1]
        landmarks = landmark_columns(stack.pixels[0], truth, right_ventricle, stack.grid)
        mask = nibabel.Nifti1Image.from_bytes(gzip.decompress(found.masks["single"]))
        pairs = (TissueMap(np.asarray(mask.dataobj).T), found.columns), (truth, landmarks)
        rows = [segment_rows(tissues, heart.spacing, own | {"anterior_side": 1}) for tissues, own in pairs]
        ours, theirs = (np.array([row["transmurality"] for row in own], float) for own in rows)
        scarred = theirs > 50 * depth
        errors += (ours - theirs)[scarred].tolist()
        right += [bool(scarred[np.nanargmax(ours)])] if scarred.any() else []
    print(
        f"Scars {brightness} times as bright as blood: the deepest segment is scarred in {sum(right)} of {len(right)}.",
        end=" ",
    )
    print(f"Transmurality in {len(errors)} scarred segments is off by {np.mean(np.abs(errors)):.1f}", end=" ")
    print(f"on average, and by {np.max(np.abs(errors)):.1f} at worst.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="Take every Nth frame of the cines.")
    parser.add_argument("--bundle", type=Path)
    given = parser.parse_args()
    bundle = open_infarct_bundle(given.bundle)
    models = LgeModels(Job(given.data, bundle, PredictSettings(), Resources()), False, 1)
    for brightness in (1.1, 1.5):
        on_phantoms(models, brightness)
    cases = read_exams(locate(given.data / "emidec/png")).exams.values()
    unseen = [case for case in cases if not any(alike(case.likeness, known) for known in bundle.index.seen)]
    count_taken("Unseen EMIDEC", models, (case.pixels for case in unseen))
    count_taken("Their magnitude copies", models, (magnitude_copy(case).pixels for case in unseen))
    for name in ("acdc", "acdc-more", "children"):
        masks = sorted(given.data.glob(f"{name}/*/*_gt.nii.gz"))[:: given.every]
        frames = (nibabel.Nifti1Image.from_filename(mask.with_name(mask.name.replace("_gt", ""))) for mask in masks)
        count_taken(f"Frames of {name}", models, (np.asarray(frame.dataobj).T for frame in frames))


if __name__ == "__main__":
    main()
