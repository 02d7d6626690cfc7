"""Mistakes that mypy must catch. Each is silenced by its code, and strict mypy fails if a silencer isn't needed."""

from cardiqc_ray.cine.derived import derive_measures
from cardiqc_ray.cine.predictor import crop, detect, find_ed_and_es
from cardiqc_ray.cine.prepare import align_slices, enhance_stack
from cardiqc_ray.cine.rows import CineRows, CineSlice, CineStack
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.trust import judge_stack
from cardiqc_ray.core.masked_stack import JudgedRows
from cardiqc_ray.core.steps import Batched, Steps, steps


def misspelt_columns(stack: CineStack, row: CineSlice) -> None:
    print(stack["ef_precent"])  # type: ignore[typeddict-item]
    row["riks"] = 0.5  # type: ignore[typeddict-unknown-key]
    CineStack(edv=120.0)  # type: ignore[typeddict-unknown-key]
    stack["trusted"] = "yes"  # type: ignore[typeddict-item]


def steps_in_the_wrong_order() -> Steps[CineSettings, CineRows, JudgedRows[CineStack, CineSlice]]:
    steps(enhance_stack, align_slices)  # type: ignore[misc]
    steps(find_ed_and_es, crop, Batched(detect))  # type: ignore[misc]
    return steps(judge_stack, derive_measures)  # type: ignore[arg-type]
