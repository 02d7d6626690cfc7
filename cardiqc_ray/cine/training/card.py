"""A bundle's model card."""

from collections.abc import Sequence

from cardiqc_ray.cine.bundle import DERIVED_NOTE, Index
from cardiqc_ray.cine.training.score_text import (
    GATE_FIGURES,
    further_tables,
    gate_rows,
    score_basis,
    score_rows,
)
from cardiqc_ray.core.config import DataSet, DataSource, Network
from cardiqc_ray.core.types import Row
from cardiqc_ray.learn.conformal import FEWEST_EXAMS
from cardiqc_ray.report.text_tables import markdown_table

_WITH_INTERVALS = 3
_SEEN_BY_DETECTORS = """
The two detectors did see these patients. That may flatter their mAP, and the gates and baselines that read them.
`risk` and the interval don't read them."""


def _network(network: Network) -> str:
    widths = f"widths {', '.join(map(str, network.widths))}"
    widths += "; each slice sees its neighbours" if network.context else ""
    if not network.transformer:
        return f"a U-Net ({widths})"
    return f"a ViTUNeT ({widths}; {network.transformer.layers} transformer layers of width {network.transformer.width})"


def score_tables(scores: Row) -> str:
    gates = (
        [
            title,
            *(f"{value} ({span})" if span and k < _WITH_INTERVALS else value for k, (value, span) in enumerate(own)),
        ]
        for title, own in gate_rows(scores)
    )
    return "\n\n".join(
        [
            score_basis(scores),
            markdown_table(["Figure", "Value", "95% interval"], score_rows(scores)),
            markdown_table(["Finding unreliable masks by", *(title for title, _ in GATE_FIGURES.values())], gates),
            *(markdown_table(*table) for table in further_tables(scores)),
        ]
    )


def credit_lines(sources: Sequence[DataSource]) -> str:
    def convention(one: DataSource) -> str:
        other = isinstance(one, DataSet) and one.other_convention
        return " It is drawn by another convention, and is scored apart." if other else ""

    return "\n".join(
        f"- **{one.name}.** Credit: {one.credit}. Licence: {one.licence}.{convention(one)}" for one in sources
    )


def _interval(index: Index) -> str:
    if not index.gate.ef_interval:
        return (
            f"There is no interval for EF, so no stack is trusted unseen: it needs {FEWEST_EXAMS} exams with ED and ES."
        )
    return (
        f"The interval for EF is fitted to hold the reference in 90% of exams out of fold, for which a constant one "
        f"would need {index.development['constant_ef_width']:.1f} points. An exam isn't trusted if its interval is "
        f"wider than {index.recipe.gate.widest_ef:g}."
    )


def model_card(index: Index) -> str:
    recipe, development = index.recipe, index.development
    chosen, scale = development["grid"][0], development["quality_scale"]
    start = "from pretrained weights" if recipe.detector.weights else "from scratch"
    caveat = "" if recipe.detector.folds else _SEEN_BY_DETECTORS
    ventricles = "both ventricles" if "right_ventricle" in index.label_schema else "the left ventricle"
    return f"""# Model card

Locates and segments {ventricles} in short-axis, bright-blood cardiac MRI, and judges each slice and exam.
Research software, not a medical device.

**{DERIVED_NOTE if index.trabeculae == "derived" else "Trabeculae were learnt from the labels in the training data."}**

## Data

{credit_lines(recipe.data.sources)}

Treat the weights as bound by the same terms. The data were split by patient: {development["patients_of_all_sets"]} in \
{recipe.data.folds} folds trained the networks, with {recipe.data.phantoms} phantoms, and \
{index.scores["patients_of_all_sets"]} were used only for the final test.

## Models

- Detector: YOLO11{recipe.detector.scale} on {recipe.detector.size} pixels, trained {start} on \
{recipe.detector.slices} slices.
- Segmenter: the mean over the folds of {" and ".join(map(_network, recipe.segmenter.networks))}, on crops of \
{recipe.crop.size} pixels.
- Default gate: logistic regression. A slice is rejected above a risk of {index.gate.max_risk:.3f}, and is `high` \
up to {index.gate.high_risk:.3f}.
  A mask is unreliable if its cavity or myocardium Dice is below {recipe.gate.unreliable_dice}.
- {_interval(index)}
- Published gate: `{chosen["model"]}`, with a cross-validated macro-F1 of {chosen["cv_macro_f1"]:.2f}. That counts
  the slices with no ventricle, which are easy, and the final test's doesn't. Its labels part
  `medium` from `high` at the quantile {scale["level"]:.2f} of trabecular Dice.

`bundle.json` has every setting, the cleaning rules, and the scores by group and by third of the ventricle.

## Scores

Dice is taken in 3D on the native grid, over all slices, and averaged over ED and ES. The cavity includes trabeculae.
Intervals are from a bootstrap over patients. The thresholds of `risk` and of the baselines that have none of their own
were set to reject {recipe.gate.catch:.0%} of the unreliable masks out of fold.

### Final test

{score_tables(index.scores)}

### Out of fold

Here each patient is segmented by one fold's networks rather than by all. The thresholds, the baselines and the cleaning
rules were fitted on these slices, so only the final test is independent.{caveat}

{score_tables(development)}

## Limits

The scores hold for patients and scanners like those of the data. Hospitals draw the cavity at ES differently, which can
shift EF by several points, and the interval doesn't take that in. Score the bundle on your own labelled scans with
`cardiqc evaluate` before you rely on it elsewhere. It wasn't trained for long-axis views, late enhancement or maps.
"""
