"""An infarct bundle's model card."""

from collections.abc import Sequence

from cardiqc_ray.lge.bundle import InfarctIndex
from cardiqc_ray.lge.training.score_text import all_tables
from cardiqc_ray.report.text_tables import TextTable, markdown_table


def markdown(tables: Sequence[TextTable]) -> str:
    return "\n".join(f"{caption}\n\n{markdown_table(header, rows)}\n" for caption, header, rows in tables)


def model_card(index: InfarctIndex) -> str:
    recipe, data, developed = index.recipe, index.recipe.data, index.development
    contrast = "- It learnt from phase-sensitive (PSIR) images.\n" if index.phase_sensitive else ""
    uses_cine = recipe.segmenter.from_cine or (recipe.locator and not recipe.locator.left_only)
    borrowed = f"| Labelled cines learnt from | {developed['cine_patients']} |\n" if developed["cine_patients"] else ""
    if uses_cine:
        borrowed += (
            "| Cine starter | It gave first weights, and model-labelled right ventricles for the locator. "
            f"Licence of its data: {developed['cine_licence']} |\n"
        )
    return f"""# Model card: infarcts in late enhancement

Segments the cavity, healthy myocardium, infarct and no-reflow in short-axis late-enhancement MRI, and gives the
probability that a patient has an infarct. Research software, not a medical device.

| | |
|---|---|
| Data | {data.name} |
| Credit | {data.credit} |
| Licence of the data | {data.licence} |
| Segmenter | The mean of {data.folds} {"ResU-Nets" if recipe.segmenter.residual else "U-Nets"}, one from each fold |
{borrowed}| Classifier in the bundle | {index.classifier.name if index.classifier else "none"} |

{index.decision_rule}{" That won the cross-validation." if recipe.classifiers.candidates else ""}

## Limits

- {index.caution}
- The scores hold for images like the training data's. Score your own with `cardiqc infarct evaluate`.
{contrast}
## Test patients

Nothing was trained, calibrated or chosen on them.

{markdown(all_tables(index.scores))}
## Cross-validation

Each patient is scored by the one fold that left them out, and calibrated on the other folds. The bundle's
calibration and interval are fitted on these scores, and applied to the mean of all folds: only the test patients show
the effect of that.

{markdown(all_tables(developed))}"""
