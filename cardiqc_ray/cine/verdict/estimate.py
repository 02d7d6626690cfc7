"""The step that gives a measured cine its intervals, its `uncertainty`, and the main cause of that in words."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from cardiqc_ray.cine.flags import CineFlag
from cardiqc_ray.cine.rows import CineRows, CineStack
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.verdict.causes import CAUSES
from cardiqc_ray.cine.verdict.exam import Exam, Side, VentricleSlices
from cardiqc_ray.cine.verdict.model import Hazard, Measure, Spread, VerdictModel, hazards_of
from cardiqc_ray.core.flags import updated_flags
from cardiqc_ray.core.harms import Harm
from cardiqc_ray.core.types import Array

Interval = tuple[float | None, float | None]


class Estimate(NamedTuple):
    """The verdict on one ventricle. `reaches` are the intervals' half widths.

    `ratios` has each limited measure's chance of being too far off, over the chance that is allowed.
    """

    reaches: Mapping[Measure, float] = {}
    ratios: Mapping[Measure, float] = {}
    cause: str | None = None
    doubt: str | None = None
    slice_index: int | None = None

    @property
    def uncertainty(self) -> float | None:
        return max(self.ratios.values(), default=None)

    def around_ef(self, ef: float | None) -> Interval:
        if ef is None or not self.reaches:
            return None, None
        return max(ef - self.reaches["ef"], min(ef, 0)), min(ef + self.reaches["ef"], 100)

    def around_volume(self, measure: Measure, volume_ml: float | None, edv_ml: float | None) -> Interval:
        if not (volume_ml and edv_ml and self.reaches):
            return None, None
        reach_ml = edv_ml * self.reaches[measure] / 100
        return max(volume_ml - reach_ml, 0), volume_ml + reach_ml


def estimate_errors(settings: CineSettings, rows: CineRows) -> CineRows:
    """Estimate how far each ventricle's measures may be off.

    Rows that come from the tables have their estimates already. So do those of a release before the verdict.
    """
    if not rows.slices or rows.stack.get("uncertainty") is not None:
        return rows
    if not (model := settings.verdict):
        return replace(rows, stack=rows.stack | {"calibrated": bool(rows.stack.get("calibrated"))})
    exam = Exam.of_rows(rows.stack, rows.slices)
    chances = model.chances(exam) if exam else {}
    left, right = (estimate(model, exam, side, chances) if exam else Estimate() for side in ("left", "right"))
    stack = rows.stack | _columns(rows.stack, left, right)
    raised: dict[str, bool] = {
        CineFlag.WIDE_EF_INTERVAL: left.ratios.get("ef", 0) > 1,
        CineFlag.BASE_NOT_COVERED: left.cause == Harm.BASE_LOST or np.max(chances.get(Harm.BASE_LOST, 0)) > 0.5,
    }
    return replace(rows, stack=stack | {"flags": updated_flags(stack["flags"], raised)})


def estimate(model: VerdictModel, exam: Exam, side: Side, chances: Mapping[str, Array]) -> Estimate:
    """Judge one ventricle, given the chances of each kind of harm to the stack."""
    if not ((heart := exam.ventricle(side)) and (verdict := model.ventricles.get(side))):
        return Estimate()
    hazards, spreads = hazards_of(exam, heart, chances), verdict.spreads
    errors = {measure: spread.errors(hazards, measure) for measure, spread in spreads.items()}
    reaches = {name: spread.reach(errors[name], name, 100 * (1 - heart.remaining)) for name, spread in spreads.items()}
    ratios = {name: errors[name].chance_beyond(limit.reach) / limit.chance for name, limit in verdict.limits.items()}
    if ratios[worst := max(ratios, key=ratios.__getitem__)] <= 1:
        return Estimate(reaches, ratios)
    name, place = _main_cause(hazards, spreads[worst], worst, verdict.limits[worst].reach)
    if place is None:
        return Estimate(reaches, ratios, name, CAUSES[name].wording)
    doubt = f"{CAUSES[name].wording}. {_where(name, exam, heart, place)}"
    return Estimate(reaches, ratios, name, doubt, exam.indices[place])


def _main_cause(
    hazards: Mapping[str, Hazard], spread: Spread, measure: Measure, reach: float
) -> tuple[str, int | None]:
    """Find the cause that is likeliest to make half of too large an error by itself, and its likeliest slice.

    The constant is in every exam, so it can't be what sets this one apart.
    """
    threats = {
        name: hazard.chances * 2 * ndtr(-reach / 2 / (spread.weights.get(name, 0) * hazard.stakes[measure] + 0.1))
        for name, hazard in hazards.items()
        if name != "constant" and len(hazard.chances)
    }
    name = max(threats, key=lambda cause: 1 - np.prod(1 - threats[cause]))
    slices = hazards[name].slices
    return name, None if slices is None else int(slices[threats[name].argmax()])


def _where(name: str, exam: Exam, heart: VentricleSlices, place: int) -> str:
    """Name a slice in a sentence of its own, so that doubts can be counted by their first."""
    where, phase = f"See slice {exam.indices[place]}", CAUSES[name].phase
    if phase is None:
        return where
    return f"{where} at {('ED', 'ES')[phase]}, which is {'counted' if heart.sizes[phase, place] else 'left out'}"


def _columns(stack: CineStack, left: Estimate, right: Estimate) -> CineStack:
    columns = CineStack(
        calibrated=True,
        uncertainty=left.uncertainty,
        model_doubt=left.doubt,
        doubt_slice=left.slice_index,
        rv_uncertainty=right.uncertainty,
        rv_model_doubt=right.doubt,
    )
    edv, rv_edv = stack["edv_ml"], stack["rv_edv_ml"]
    columns["ef_low"], columns["ef_high"] = left.around_ef(stack["ef_percent"])
    columns["edv_low_ml"], columns["edv_high_ml"] = left.around_volume("edv", edv, edv)
    columns["esv_low_ml"], columns["esv_high_ml"] = left.around_volume("esv", stack["esv_ml"], edv)
    columns["rv_ef_low"], columns["rv_ef_high"] = right.around_ef(stack["rv_ef_percent"])
    columns["rv_edv_low_ml"], columns["rv_edv_high_ml"] = right.around_volume("edv", rv_edv, rv_edv)
    columns["rv_esv_low_ml"], columns["rv_esv_high_ml"] = right.around_volume("esv", stack["rv_esv_ml"], rv_edv)
    return columns
