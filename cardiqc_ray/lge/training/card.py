"""Writes an infarct bundle's model card."""

from cardiqc_ray.learn.text_tables import DISCLAIMER, markdown
from cardiqc_ray.lge.bundle import InfarctIndex
from cardiqc_ray.lge.training.records import InfarctScores
from cardiqc_ray.lge.training.score_text import all_tables


def model_card(index: InfarctIndex, test: InfarctScores, development: InfarctScores) -> str:
    recipe, data, cines = index.recipe, index.recipe.data, development["cine_patients"]
    contrast = "- It learnt from phase-sensitive (PSIR) images.\n" if index.phase_sensitive else ""
    uses_cine = recipe.segmenter.from_cine or (recipe.locator and not recipe.locator.left_only)
    cine_rows = f"| Labelled cines learnt from | {cines} |\n" if cines else ""
    if uses_cine:
        cine_rows += (
            "| Cine starter | It gave first weights, and model-labelled right ventricles for the locator. "
            f"Licence of its data: {development['cine_licence']} |\n"
        )
    return f"""# Model card: infarcts in late enhancement

Segments the cavity, healthy myocardium, infarct and no-reflow in short-axis late-enhancement MRI, and gives the
probability that a patient has an infarct. {DISCLAIMER}

| | |
|---|---|
| Data | {data.name} |
| Credit | {data.credit} |
| Licence of the data | {data.licence} |
| Segmenter | The mean of {data.folds} {"ResU-Nets" if recipe.segmenter.residual else "U-Nets"}, one from each fold |
{cine_rows}| Classifier in the bundle | {index.classifier.name if index.classifier else "none"} |

{index.decision_rule}{" That won the cross-validation." if recipe.classifiers.candidates else ""}

## Limits

- {index.caution}
- The scores hold for images like the training data's. Score your own with `cardiqc infarct evaluate`.
{contrast}
## Test patients

This bundle's networks and thresholds were fitted without them.

{markdown(all_tables(test))}

## Cross-validation

Each patient is scored by the one fold that left them out, and calibrated on the other folds. The bundle's
calibration and interval are fitted on these scores, and applied to the mean of all folds: only the test patients show
the effect of that.

{markdown(all_tables(development))}
"""
