"""Writes an adapted bundle's model card, and the caveats that its reader must see first."""

from collections.abc import Sequence

from cardiqc_ray.cine.bundle import DERIVED_NOTE, Index
from cardiqc_ray.cine.training.adaptation.protocol import Adapted
from cardiqc_ray.cine.training.adaptation.refit import EXAMS_FOR_NEW_SCATTER
from cardiqc_ray.cine.training.card import credit_lines, describe_limits, score_tables
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.presence_fit import goes_beyond_ventricle
from cardiqc_ray.cine.training.records import CineScores
from cardiqc_ray.cine.training.score_text import CHANGE_BASIS, REVIEWED_NOTE, change_table
from cardiqc_ray.cine.training.scoring import exams_with_ef
from cardiqc_ray.core.config import Schedule
from cardiqc_ray.core.labels import Label
from cardiqc_ray.learn.text_tables import DISCLAIMER, markdown

_STRUCTURES = {Label.CAVITY: "cavity", Label.COMPACT: "myocardium", Label.RIGHT_VENTRICLE: "right ventricle"}


def caveats(adapted: Adapted, cases: Sequence[Case], known_to_parent: int, misfits: int) -> list[str]:
    """List what the scores don't show. The notes name no patient."""
    labelled = frozenset[Label]().union(*(case.labelled for case in cases))
    known = list(Label)[: adapted.networks.schema.classes]
    notes = [REVIEWED_NOTE] if any(case.reviewed for case in cases) else []
    if known_to_parent:
        notes.append(
            f"The parent was trained on {known_to_parent} of these patients, so the scores flatter both bundles."
        )
    if misfits:
        notes.append(f"Frames left out because their mask doesn't seem to fit its image: {misfits}.")
    if unlabelled := [name for label, name in _STRUCTURES.items() if label in known and label not in labelled]:
        names = " or the ".join(unlabelled)
        notes.append(f"No mask shows the {names}. That was taught as the parent draws it, and isn't scored.")
    if Label.RIGHT_VENTRICLE not in known:
        notes.append("This bundle, like its parent, doesn't know the right ventricle.")
    if Label.CAVITY in labelled and not any(goes_beyond_ventricle(labels) for case in cases for labels in case.labels):
        notes.append(
            "No stack goes on beyond the ventricle, so the scores can't show whether the bundle still stops at the "
            "valve. Look at the base in its first run."
        )
    if adapted.verdict and not exams_with_ef(adapted.out_of_fold.exams):
        notes.append("No exam has an EF, so the intervals and `trusted` are untested here.")
    return notes


def _describe_verdict(parent: Index) -> str:
    source = "parent's" if parent.gate.verdict else "starter's"
    return (
        f"The verdict is the {source}, with its errors widened as far as "
        f"these exams need. They get smaller only with {EXAMS_FOR_NEW_SCATTER} exams whose masks weren't drawn over "
        "the model's. Each such exam also takes out some of the room for another way of drawing."
    )


def adapted_card(index: Index, parent: Index, scores: CineScores, schedule: Schedule, notes: Sequence[str]) -> str:
    assert index.parent
    recipe, gate = index.recipe, index.gate
    length = f"{schedule.epochs} epochs" if schedule.epochs else f"{schedule.steps} steps"
    moved = "" if gate.presence == parent.gate.presence else ", moved towards where these masks end the ventricles"
    presence = f"- Presence, which decides the base and the apex, is the parent's{moved}.\n"
    presence = presence if recipe.segmenter.sees_stacks else ""
    preface = "".join(f"**{note}**\n\n" if note.startswith("Warning") else f"{note}\n\n" for note in notes)
    return f"""# Model card

Bundle {index.parent.hash[:12]}, adapted to {scores["patients_of_all_sets"]} patients. It segments short-axis, \
bright-blood cardiac MRI, and judges each slice and exam.
{DISCLAIMER}

{preface}**{DERIVED_NOTE if index.trabeculae == "derived" else "Trabeculae were learnt from experts' labels."}**

## Before and after

{CHANGE_BASIS}

{markdown([change_table(scores)])}

## Data

It was adapted to:

{credit_lines(recipe.data.sources)}

Its parent had learnt from:

{credit_lines(index.parent.sources)}

Treat the weights as bound by the terms of all of them. `cardiqc evaluate` leaves out the patients of both.

## What was adapted

- Each segmenter went on for {length} without one of {recipe.data.folds} folds of the patients, was scored on \
that fold, and went on as long again with all of them. It is told which frame is ES, and may draw that by another rule.
{presence}- `risk` is the parent's, moved as far as these patients justify. A slice is rejected above \
{gate.max_risk:.3f}, and was above {parent.gate.max_risk:.3f}.
  A mask is unreliable if its cavity or myocardium Dice is below {recipe.gate.unreliable_dice}.
- {_describe_verdict(parent)}
  {describe_limits(recipe.gate)}
- The detectors, the published gate, the cleaning rules and the baselines are the parent's.

## Scores out of fold

Each patient is segmented by networks, and judged by a gate and a verdict, that left them out.
Dice is taken in 3D on the native grid, and averaged over ED and ES. Intervals are from a bootstrap over patients.

{score_tables(scores)}

## Limits

The bundle now draws as these masks do, and is likely to do worse than its parent on masks drawn by other rules. Few
patients leave every score uncertain: score it on others with `cardiqc evaluate`. It wasn't trained for long-axis views,
late enhancement or maps.
"""
