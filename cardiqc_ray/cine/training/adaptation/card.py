"""An adapted bundle's model card, and what its reader must be told first."""

from collections.abc import Sequence

from cardiqc_ray.cine.bundle import DERIVED_NOTE, Index
from cardiqc_ray.cine.training.adaptation.protocol import Adapted, goes_beyond_ventricle
from cardiqc_ray.cine.training.adaptation.refit import PATIENTS_FOR_OWN_INTERVAL, with_an_ef
from cardiqc_ray.cine.training.card import credit_lines, score_tables
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.score_text import CHANGE_BASIS, REVIEWED_NOTE, change_table
from cardiqc_ray.core.config import Schedule
from cardiqc_ray.core.labels import Label
from cardiqc_ray.learn.conformal import FEWEST_EXAMS
from cardiqc_ray.report.text_tables import markdown_table

_STRUCTURES = {Label.CAVITY: "cavity", Label.COMPACT: "myocardium", Label.RIGHT_VENTRICLE: "right ventricle"}


def caveats(adapted: Adapted, cases: Sequence[Case], known_to_parent: int, misfits: int) -> list[str]:
    """What the scores don't show. They name no patient."""
    labelled = frozenset[Label]().union(*(case.labelled for case in cases))
    known = list(Label)[: adapted.networks.schema.classes]
    unlabelled = " or the ".join(
        name for label, name in _STRUCTURES.items() if label in known and label not in labelled
    )
    notes = {
        REVIEWED_NOTE: any(case.reviewed for case in cases),
        f"The parent was trained on {known_to_parent} of these patients, so the scores flatter both bundles.": (
            known_to_parent
        ),
        f"Frames left out because their mask doesn't seem to fit its image: {misfits}.": misfits,
        f"No mask shows the {unlabelled}. That was taught as the parent draws it, and isn't scored.": unlabelled,
        "This bundle, like its parent, doesn't know the right ventricle.": Label.RIGHT_VENTRICLE not in known,
        "No stack goes on beyond the ventricle, so the scores can't show whether the bundle still stops at the valve. "
        "Look at the base in its first run.": Label.CAVITY in labelled
        and not any(goes_beyond_ventricle(labels) for case in cases for labels in case.labels),
        "No exam has an EF, so the interval for EF is the parent's, and is untested here.": (
            adapted.ef_interval and not with_an_ef(adapted.out_of_fold.exams)
        ),
    }
    return [text for text, applies in notes.items() if applies]


def _interval(index: Index, parent: Index) -> str:
    own, theirs = index.gate.ef_interval, parent.gate.ef_interval
    if not own:
        return (
            f"There is no interval for EF, so no stack is trusted unseen: it needs {FEWEST_EXAMS} exams with ED and ES "
            "that weren't drawn over the model's masks."
        )
    ratios = {round((weight / theirs.weights[name]) ** 0.5, 6) for name, weight in own.weights.items() if theirs}
    if len(ratios) != 1:
        return "The interval for EF was fitted anew, to hold the reference in 90% of exams out of fold."
    return (
        f"The interval for EF is {ratios.pop():.2f} times as wide as the parent's. It gets narrower only with "
        f"{PATIENTS_FOR_OWN_INTERVAL} patients whose masks weren't drawn over the model's."
    )


def adapted_card(index: Index, parent: Index, schedule: Schedule, notes: Sequence[str]) -> str:
    assert index.parent
    recipe, gate = index.recipe, index.gate
    length = f"{schedule.epochs} epochs" if schedule.epochs else f"{schedule.steps} steps"
    at_ed, at_es = (
        f"counts only if muscle surrounds {ring:.0%} of its blood" if ring else "counts even if its ring is open"
        for ring in map(recipe.segmenter.basal_ring_in, (False, True))
    )
    base = at_ed if at_ed == at_es else f"at ED {at_ed}, and at ES {at_es}"
    rule = f"- A basal slice {base}.\n" if recipe.segmenter.sees_stacks else ""
    said = "".join(f"**{note}**\n\n" if note.startswith("Warning") else f"{note}\n\n" for note in notes)
    return f"""# Model card

Bundle {index.parent.hash[:12]}, adapted to {index.scores["patients_of_all_sets"]} patients. It segments short-axis, \
bright-blood cardiac MRI, and judges each slice and exam.
Research software, not a medical device.

{said}**{DERIVED_NOTE if index.trabeculae == "derived" else "Trabeculae were learnt from experts' labels."}**

## Before and after

{CHANGE_BASIS}

{markdown_table(*change_table(index.scores))}

## Data

It was adapted to:

{credit_lines(recipe.data.sources)}

Its parent had learnt from:

{credit_lines(index.parent.sources)}

Treat the weights as bound by the terms of all of them. `cardiqc evaluate` leaves out the patients of both.

## What was adapted

- Each segmenter went on for {length} without one of {recipe.data.folds} folds of the patients, was scored on \
that fold, and went on as long again with all of them. It is told which frame is ES, and may draw that by another rule.
{rule}- `risk` is the parent's, moved as far as these patients justify. A slice is rejected above {gate.max_risk:.3f}, \
and was above {parent.gate.max_risk:.3f}.
  A mask is unreliable if its cavity or myocardium Dice is below {recipe.gate.unreliable_dice}.
- {_interval(index, parent)} An exam isn't trusted if its interval is wider than {recipe.gate.widest_ef:g}.
- The detectors, the published gate, the cleaning rules and the baselines are the parent's.

## Scores out of fold

Each patient is segmented by networks, and judged by a gate and an interval, that left them out.
Dice is taken in 3D on the native grid, and averaged over ED and ES. Intervals are from a bootstrap over patients.

{score_tables(index.scores)}

## Limits

The bundle now draws as these masks do, and is likely to do worse than its parent on masks drawn by other rules. Few
patients leave every score uncertain: score it on others with `cardiqc evaluate`. It wasn't trained for long-axis views,
late enhancement or maps.
"""
