"""How well strain and the slices' timing are measured.

python -m benchmarks.motion timing STUDY...   spoils the timing of whole cines, each a folder of DICOM files
python -m benchmarks.motion strain PATIENT... compares the size of GCS with the experts', in ACDC patients
python -m benchmarks.motion phantoms          compares strain with the truth
"""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

import cardiqc_ray
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.cine.flags import CineFlag
from cardiqc_ray.cine.rows import CineStack
from cardiqc_ray.cine.timing import align_in_time
from cardiqc_ray.cine.training.dataset import read_cases
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Phase, Spacing, Stack, shift_slices
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.methods.strain import mid_wall_lengths
from cardiqc_ray.methods.wall import find_wall
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.phantom.motion import MovingHeart
from cardiqc_ray.storage.store import Store

# A result counts as the intact one within these.
_SAME_EF_POINTS = 2
_SAME_EDV_SHARE = 0.03


def measures_of(stack: Stack, pixels: Array) -> CineStack:
    assert stack.grid.spacing
    return cardiqc_ray.analyse(pixels, stack.grid.spacing[::-1]).measures


def spoilt_copies(pixels: Array, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    frames, slices = pixels.shape[:2]
    quarter = -(-frames // 4)
    for index, lag in itertools.product(range(slices), (quarter, frames // 2, frames - quarter)):
        yield "one slice late", shift_slices(pixels, [-lag * (other == index) for other in range(slices)])
    for pair in itertools.combinations(range(slices), 2):
        lags = np.zeros(slices, int)
        lags[list(pair)] = rng.integers(quarter, frames - quarter + 1, rng.integers(1, 3))  # The same lag, or two.
        yield "two slices late", shift_slices(pixels, (-lags).tolist())
    for index in range(1, slices, 2):
        ungated = pixels.copy()
        ungated[:, index] = rng.permutation(pixels[:, index])
        yield "one slice not gated", ungated
        halved = pixels.copy()
        halved[:, index] = pixels[np.arange(frames) // 2, index]
        yield "one slice with half of the beat", halved
    for first, last in ((0, 0.85), (0, 0.7), (0, 0.6), (0.15, 1), (0.15, 0.85)):
        yield f"only {first:.0%} to {last:.0%} of the beat", pixels[round(first * frames) : round(last * frames)]


def timing(studies: list[Path]) -> None:
    outcomes, rng = Counter[tuple[str, str]](), np.random.default_rng(0)
    for study in studies:
        (ref,) = take_inventory(study).stacks
        stack = read_stack(Store(study), ref)[0]
        intact, known = measures_of(stack, stack.pixels), dict[str, CineStack]()
        print(study.name, {name: intact.get(name) for name in ("ef_percent", "gcs_percent", "beat_gap", "flags")})
        for fault, pixels in spoilt_copies(stack.pixels, rng):
            aligned = align_in_time(replace(stack, pixels=pixels)).stack.digest
            if aligned == stack.digest:
                outcomes[fault, "the very same images again"] += 1
                continue
            if aligned not in known:
                known[aligned] = measures_of(stack, pixels)
            outcomes[fault, _outcome(known[aligned], intact)] += 1
    for (fault, outcome), count in sorted(outcomes.items()):
        print(f"{fault}: {count} {outcome}")


def _outcome(found: CineStack, intact: CineStack) -> str:
    """Only the flags of timing count, since the intact cine may have other doubts already."""
    if {CineFlag.OUT_OF_TIME, Flag.PARTIAL_CYCLE} & {*found["flags"]}:
        return "doubted"
    ef, edv = (found["ef_percent"] or 0) - (intact["ef_percent"] or 0), (found["edv_ml"] or 0) / (intact["edv_ml"] or 1)
    if abs(ef) <= _SAME_EF_POINTS and abs(edv - 1) <= _SAME_EDV_SHARE:
        return "the same result"
    return f"NOT DOUBTED, with EF {ef:+.1f} and EDV {edv - 1:+.0%}"


def shortening(masks: Mapping[Phase, LabelMap], spacing: Spacing, middle_third: bool) -> float:
    """Compute the strain at ES from two masks, as GCS is scaled to it."""
    ed, es = (find_wall(labels.cavity, labels.myocardium, spacing, True) for labels in masks.values())
    slices = [index for index in ed.slices[ed.closed].tolist() if index in es.slices[es.closed]]
    slices = slices[len(slices) // 3 : len(slices) - len(slices) // 3] if middle_third else slices
    return float(100 * (mid_wall_lengths(es, slices).sum() / mid_wall_lengths(ed, slices).sum() - 1))


def strain(patients: list[Path]) -> None:
    rows = []
    for patient in patients:
        (case,) = read_cases(patient, read_label_mapping("acdc"))
        experts, spacing = (
            {phase: case.labels[index] for phase, index in case.stack.phases.items()},
            case.stack.grid.spacing,
        )
        assert spacing
        masks = cardiqc_ray.analyse(patient).masks
        ours = {phase: LabelMap(masks[phase].T) for phase in experts}
        rows.append(
            [shortening(ours, spacing, False), *(shortening(experts, spacing, middle) for middle in (False, True))]
        )
    ours_percent, *references = np.transpose(rows)
    for name, reference in zip(("all their slices", "their middle slices"), references, strict=True):
        errors, r = ours_percent - reference, np.corrcoef(ours_percent, reference)[0, 1]
        print(f"Experts' masks, {name}: mean {reference.mean():.1f}.", end=" ")
        print(f"Ours {errors.mean():+.1f} ± {errors.std():.1f}, r {r:.3f}")


def phantoms(_: list[Path]) -> None:
    errors = []
    for seed in range(12):
        disease = ({}, {"sector_strength": 0.0}, {"sector_delay": 0.2})[seed % 3]
        heart = MovingHeart(Heart.random(seed, frames=20), 20 + 5 * seed, diseased_degrees=30 * seed, **disease)
        stack = heart.render()[0]
        found, true = measures_of(stack, stack.pixels), heart.circumferential_percent().min()
        errors.append((found["gcs_percent"] or 0) - true)
        print(f"{disease}: GCS {true:.1f}, ours {errors[-1]:+.1f}, flags {found['flags']}")
    print(f"GCS is off by {np.abs(errors).mean():.1f} on average, and by {np.abs(errors).max():.1f} at worst.")


if __name__ == "__main__":
    parts: dict[str, Callable[[list[Path]], None]] = {"timing": timing, "strain": strain, "phantoms": phantoms}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](list(map(Path, sys.argv[2:])))
