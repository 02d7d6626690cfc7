"""A bundle's model card."""

from cardiqc_ray.core.config import Network
from cardiqc_ray.core.types import Row
from cardiqc_ray.models.bundle import Bundle
from cardiqc_ray.training.split import Split

_FIGURES = {
    "cavity_dice": ("Dice, cavity", 3),
    "myocardium_dice": ("Dice, myocardium", 3),
    "trabeculae_dice": ("Dice, trabeculae", 3),
    "ef_percent_error": ("Mean absolute error, EF (points)", 1),
    "edv_ml_error": ("Mean absolute error, EDV (mL)", 1),
    "esv_ml_error": ("Mean absolute error, ESV (mL)", 1),
    "mass_g_error": ("Mean absolute error, mass (g)", 1),
    "tv_percent_error": ("Mean absolute error, TV% (points)", 1),
    "auroc_risk": ("AUROC for unreliable masks, risk", 3),
    "auroc_position": ("  baseline: position alone", 3),
    "auroc_size": ("  baseline: size alone", 3),
    "auroc_detector": ("  baseline: detector confidence alone", 3),
    "unreliable_rejected": ("Share of unreliable masks rejected", 2),
    "reliable_kept": ("Share of reliable masks kept", 2),
}


def score_rows(scores: Row) -> list[tuple[str, str, str]]:
    """Each figure's name, value and interval, as text."""
    return [
        (title, f"{figure['value']:.{digits}f}", " to ".join(f"{end:.{digits}f}" for end in figure["interval"]))
        for name, (title, digits) in _FIGURES.items()
        if (figure := scores["figures"].get(name))
    ]


def score_basis(scores: Row) -> str:
    text = (
        f"{scores['patients']} unseen patients. Of their {scores['slices']} slices with a ventricle in either mask, "
        f"{scores['slices_unreliable']} were unreliable; {scores['slices_empty_in_both']} more were empty in both."
    )
    if scores["patients_without_ef"]:
        text += (
            f" No heart was found in {scores['hearts_missed']} patients, who score a Dice of 0, and "
            f"{scores['patients_without_ef']} got no EF. The errors cover only what was measured."
        )
    return text


def _network(network: Network) -> str:
    widths = f"widths {', '.join(map(str, network.widths))}"
    if not network.transformer:
        return f"U-Net ({widths})"
    return f"ViTUNeT ({widths}; {network.transformer.layers} transformer layers of width {network.transformer.width})"


def model_card(bundle: Bundle, split: Split) -> str:
    index, recipe = bundle.index, bundle.index.recipe
    table = "\n".join(f"| {' | '.join(map(str.strip, row))} |" for row in score_rows(index.scores))
    return f"""# Model card

Locates and segments the left ventricle in short-axis, bright-blood cardiac MRI, and judges each slice.
Research software, not a medical device.

**{bundle.trabeculae_note or "Trabeculae were learnt from the labels in the training data."}**

## Data

- Source: {recipe.data.name}
- Credit: {recipe.data.credit}
- Licence: {recipe.data.licence}. Treat the weights as bound by the same terms.
- Split by patient: {len(split.train)} trained the networks, with {recipe.data.phantoms} phantoms; \
{len(split.calibration)} fitted the gate; {len(split.test)} were used only for the scores below.

## Models

- Detector: YOLO11{recipe.detector.scale}, trained from scratch, on {recipe.detector.size} pixels.
- Segmenter: {" and ".join(map(_network, recipe.segmenter.networks))}, on crops of {recipe.crop.size} pixels, \
averaged over {recipe.segmenter.views} views.
- Gate: logistic regression. A slice is rejected above a risk of {index.gate.max_risk:.3f}, and is `high` up to \
{index.gate.high_risk:.3f}.
  A mask is unreliable if its cavity or myocardium Dice is below {recipe.gate.unreliable_dice}.

`bundle.json` has every setting.

## Scores

{score_basis(index.scores)}
Dice is taken in 3D on the native grid, over all slices, and averaged over ED and ES. The cavity includes trabeculae.
Intervals are from a bootstrap over patients.

| Figure | Value | 95% interval |
|---|---|---|
{table}

## Limits

The scores hold for patients and scanners like those of the data. Score the bundle on your own labelled scans with
`cardiqc evaluate` before you rely on it elsewhere. It wasn't trained for long-axis views, late enhancement or maps.
"""
