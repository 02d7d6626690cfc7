"""Writes the model card of a cine bundle that was trained from the start."""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.cine.bundle import DERIVED_NOTE, Index
from cardiqc_ray.cine.presence.model import Presence
from cardiqc_ray.cine.training.records import CineScores
from cardiqc_ray.cine.training.score_text import breakdown_tables, figure_table, gate_table
from cardiqc_ray.cine.training.verdict_protocol import WRONG_FROM
from cardiqc_ray.core.config import DataSet, DataSource, GateConfig, Network
from cardiqc_ray.learn.conformal import FEWEST_EXAMS
from cardiqc_ray.learn.text_tables import DISCLAIMER, TextTable, markdown

_DETECTOR_CAVEAT = """
The two detectors did see these patients. That may flatter their mAP, and the gates and baselines that read them.
`risk` and the verdict don't read them."""


def _describe_network(network: Network) -> str:
    widths = f"widths {', '.join(map(str, network.widths))}"
    widths += "; each slice sees its neighbours" if network.context else ""
    if not network.transformer:
        return f"a U-Net ({widths})"
    return f"a ViTUNeT ({widths}; {network.transformer.layers} transformer layers of width {network.transformer.width})"


def score_tables(scores: CineScores) -> str:
    return markdown([figure_table(scores), gate_table(scores, with_intervals=3), *breakdown_tables(scores)])


def credit_lines(sources: Sequence[DataSource]) -> str:
    lines = []
    for source in sources:
        apart = isinstance(source, DataSet) and source.other_convention
        convention = " It is drawn by another convention, and is scored apart." if apart else ""
        lines.append(f"- **{source.name}.** Credit: {source.credit}. Licence: {source.licence}.{convention}")
    return "\n".join(lines)


def _describe_presence(index: Index) -> str:
    if index.gate.presence == Presence():
        return "The networks decide by themselves in which slices a ventricle is present."
    return "Presence: a logistic regression for each ventricle, fitted out of fold, decides which slices it reaches."


def describe_limits(config: GateConfig) -> str:
    return (
        f"A ventricle is trusted if its EF is over {config.widest_ef / 2:g} points off with a chance of at most "
        f"{config.miss_chance:.0%} (the right: {config.rv_miss_chance:.0%}), and its EDV is within "
        f"{config.widest_edv / 2:g}% (the right: {config.widest_edv:g}%) with a chance of 90%."
    )


def _describe_verdict(index: Index, development: CineScores) -> str:
    if not index.gate.verdict:
        return f"There is no verdict, so no stack is trusted unseen: it needs {FEWEST_EXAMS} exams with ED and ES."
    return (
        f"Verdict: fitted out of fold, on intact exams and {index.recipe.gate.spoilt_copies} spoilt copies of each. "
        "Its 90% intervals leave room for another hospital's way of drawing. Without that, a constant one for EF "
        f"would need {development['constant_ef_width']:.1f} points.\n  {describe_limits(index.recipe.gate)}"
    )


def _fault_section(development: CineScores) -> str:
    if not development["faults"]:
        return ""
    counts = {
        name.replace("_", " "): [count["copies"], count["wrong"], count["trusted"], count["trusted_and_wrong"]]
        for name, count in development["faults"].items()
    }
    counts["all"] = np.sum([*counts.values()], 0).tolist()
    rows = [[name, *map(str, numbers)] for name, numbers in counts.items()]
    table = TextTable(["Fault", "Copies", "Wrong", "Trusted", "Trusted and wrong"], rows)
    return f"""
### Simulated faults

These copies were judged out of fold too. One is wrong if its EF is over {WRONG_FROM["ef"]} points from the intact \
exam's, or its EDV over {WRONG_FROM["edv"]}%.

{markdown([table])}
"""


def model_card(index: Index, test: CineScores, development: CineScores) -> str:
    recipe, chosen, scale = index.recipe, development["grid"][0], development["quality_scale"]
    start = "from pretrained weights" if recipe.detector.weights else "from scratch"
    caveat = "" if recipe.detector.folds else _DETECTOR_CAVEAT
    ventricles = "both ventricles" if "right_ventricle" in index.label_schema else "the left ventricle"
    return f"""# Model card

Locates and segments {ventricles} in short-axis, bright-blood cardiac MRI, and judges each slice and exam.
{DISCLAIMER}

**{DERIVED_NOTE if index.trabeculae == "derived" else "Trabeculae were learnt from the labels in the training data."}**

## Data

{credit_lines(recipe.data.sources)}

Treat the weights as bound by the same terms. The data were split by patient: {development["patients_of_all_sets"]} in \
{recipe.data.folds} folds trained the networks, with {recipe.data.phantoms} phantoms, and \
{test["patients_of_all_sets"]} were used only for the final test.

## Models

- Detector: YOLO11{recipe.detector.scale} on {recipe.detector.size} pixels, trained {start} on \
{recipe.detector.slices} slices.
- Segmenter: the mean over the folds of {" and ".join(map(_describe_network, recipe.segmenter.networks))}, on crops of \
{recipe.crop.size} pixels.
- {_describe_presence(index)}
- Default gate: logistic regression. A slice is rejected above a risk of {index.gate.max_risk:.3f}, and is `high` \
up to {index.gate.high_risk:.3f}.
  A mask is unreliable if its cavity or myocardium Dice is below {recipe.gate.unreliable_dice}.
- {_describe_verdict(index, development)}
- Published gate: `{chosen["model"]}`, with a cross-validated macro-F1 of {chosen["cv_macro_f1"]:.2f}. That counts
  the slices with no ventricle, which are easy, and the final test's doesn't. Its labels part
  `medium` from `high` at the quantile {scale["level"]:.2f} of trabecular Dice.

`bundle.json` has every setting, the cleaning rules, and the scores by group and by third of the ventricle.

## Scores

Dice is taken in 3D on the native grid, over all slices, and averaged over ED and ES. The cavity includes trabeculae.
Intervals are Wilson's for a share of the patients, and otherwise from a bootstrap over them. The thresholds of `risk`
and of the baselines that have none of their own were set to reject {recipe.gate.catch:.0%} of the unreliable masks
out of fold.

### Final test

{score_tables(test)}

### Out of fold

Here each patient is segmented by one fold's networks rather than by all. The thresholds, the baselines and the cleaning
rules were fitted on these slices, so only the final test is independent.{caveat}

{score_tables(development)}
{_fault_section(development)}
## Limits

The scores hold for patients and scanners like those of the data. Hospitals draw the cavity at ES differently, which can
shift EF by several points, and `trusted` doesn't take that in. Score the bundle on your own labelled scans with
`cardiqc evaluate` before you rely on it elsewhere. It wasn't trained for long-axis views, late enhancement or maps.
"""
