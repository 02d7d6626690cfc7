"""Tests whether the gate rejects a mid-ventricular slice that is damaged until its mask fails.

    python -m benchmarks.damage ACDC [BUNDLE]

In each phase of each patient that the bundle never saw, the middle slice is damaged more and more. Its verdict is
taken at the first strength at which its mask is unreliable, which is when the damage is hardest to see.
"""

import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.gates.storage import load_gates
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.cine.training.corruption import CorruptedCase
from cardiqc_ray.cine.training.dataset import read_cases
from cardiqc_ray.cine.training.protocol import damaged_slices
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.phantom.damage import DAMAGES, Damage

STRENGTHS = (0.2, 0.35, 0.5, 0.7, 1, 1.5)


def stripes(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Add the stripes that a spike in k-space causes."""
    phase = np.tensordot(rng.uniform(0.2, 0.7, 2), np.indices(image.shape), 1)
    return np.abs(image + strength * np.sin(phase)).astype(np.float32)


def wrap_around(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Lay another part of the body over the heart, as too small a field of view does."""
    axis = int(rng.integers(2))
    return image + 2 * strength * np.roll(image, image.shape[axis] // 4, axis)


def smear(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Blur along one axis, as steady motion does."""
    return cv2.blur(image, tuple(rng.permutation([1, 1 + round(0.2 * len(image) * strength)]).tolist()))


def dark_band(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Draw an off-resonance band through the ventricle."""
    rows = np.flatnonzero(labels.ventricle.any(1))
    distance = (np.arange(len(image)) - rng.choice(rows)) / (0.4 * len(rows) * strength + 1e-3)
    return (image * (1 - np.exp(-(distance**2)))[:, None]).astype(np.float32)


# The kinds of damage that training never shows the gate.
UNTAUGHT: dict[str, Damage] = {kind.__name__: kind for kind in (stripes, wrap_around, smear, dark_band)}


def main(data: Path, folder: str | None = None) -> None:
    bundle = open_bundle(folder)
    recipe, gate = bundle.index.recipe, load_gates(bundle).risk
    predict = CinePredictor(recipe, bundle.networks, Config(), False, 1)
    cases = [
        c for c in read_cases(data, read_label_mapping("acdc")) if set(bundle.index.seen).isdisjoint(c.fingerprints)
    ]

    def verdicts(corrupted: CorruptedCase) -> dict[int, tuple[bool, bool]]:
        """Tell for each frame whether its damaged slice is unreliable, and whether it is rejected."""
        prediction = predict(prepare(corrupted.stack(), recipe.enhancement))
        rows = damaged_slices(corrupted, prediction, recipe.gate.unreliable_dice)
        frames = (corrupted.case.stack.phases[Phase(row["phase"])] for row in rows)
        return {f: (row["unreliable"], not v.keep) for f, row, v in zip(frames, rows, gate.judge(rows), strict=True)}

    kinds = {name: kind for name, kind in DAMAGES.items() if name != "open_ring"} | UNTAUGHT
    counts = Counter[tuple[str, str]]()
    for seed, case in enumerate(cases):
        middles = {f: int(np.median(np.flatnonzero(mask.ventricle.any((1, 2))))) for f, mask in enumerate(case.labels)}
        clean = verdicts(CorruptedCase(case, dict.fromkeys(middles.items(), (UNTAUGHT["smear"], 0))))
        sound = {frame: k for frame, k in middles.items() if not clean[frame][0]}
        counts.update({("none", "slices"): len(sound), ("none", "rejected"): sum(clean[frame][1] for frame in sound)})
        for name, kind in kinds.items():
            waiting = dict(sound)
            for strength in STRENGTHS:
                corrupted = CorruptedCase(case, dict.fromkeys(waiting.items(), (kind, strength)), seed)
                for frame, (failed, rejected) in verdicts(corrupted).items() if waiting else ():
                    if failed:
                        del waiting[frame]
                        counts.update({(name, "slices"): 1, (name, "rejected"): rejected})
    for name in ("none", *kinds):
        training = "" if name == "none" else " (not in training)" if name in UNTAUGHT else " (in training)"
        print(f"{name}{training}: {counts[name, 'rejected']} of {counts[name, 'slices']} rejected")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
