"""An infarct bundle: the files in its folder, and what its bundle.json says."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from cardiqc_ray.core.description import BundleDescription
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelSchema
from cardiqc_ray.lge.calibration import Calibration
from cardiqc_ray.lge.config import SIZE_RULE, Candidate, InfarctRecipe
from cardiqc_ray.lge.contrast import Contrasts
from cardiqc_ray.lge.interval import ShareInterval
from cardiqc_ray.lge.tissues import TISSUES
from cardiqc_ray.nets.bundle import BundleIndex, StoredBundle, read_bundle, segmenter_file
from cardiqc_ray.storage.locations import Location, locate

FORMAT_VERSION = 2
STARTER = Path(__file__).parents[1] / "starter_infarct"
# In format 1, one locator served all folds.
SHARED_LOCATOR = "locator.safetensors"


def locator_file(fold: int) -> str:
    return f"locator-{fold}.safetensors"


def classifier_file(fold: int) -> str:
    return f"classifier-{fold}.safetensors"


def backbone_file(backbone: str) -> str:
    return f"backbone-{backbone}.safetensors"


class InfarctIndex(BundleIndex):
    """The content of bundle.json. `seen` holds the likenesses of the patients trained and calibrated on.

    `classifier` is the best of those that were tried, if it was kept. `decider` names it or the infarct's size.
    `phase_sensitive` says that the bundle has seen few magnitude images, or none.
    It `tells_cine` where its locators have learnt from cines too.
    There is no `interval` in format 1, or from too few patients.
    """

    kind: Literal["infarct"] = "infarct"
    format_version: int = FORMAT_VERSION
    recipe: InfarctRecipe
    label_schema: LabelSchema = TISSUES
    classifier: Candidate | None
    decider: str
    calibrations: dict[str, Calibration]
    prevalence: float
    phase_sensitive: bool
    tells_cine: bool = False
    interval: ShareInterval | None = None

    @model_validator(mode="after")
    def _has_its_decider(self) -> Self:
        names = {SIZE_RULE, *([self.classifier.name] if self.classifier else [])}
        if self.decider not in names or set(self.calibrations) != names:
            raise ValueError("its decider, its classifier and their calibrations don't agree")
        return self

    @property
    def contrasts(self) -> Contrasts:
        return Contrasts(magnitude=not self.phase_sensitive, cine=self.tells_cine)

    @property
    def decision_rule(self) -> str:
        if self.decider != SIZE_RULE:
            return f"A patient is called abnormal by the classifier {self.decider}."
        threshold = self.calibrations[SIZE_RULE].patients.threshold
        above = f", from {threshold:.1f}% of the myocardium up" if threshold else ""
        return f"A patient is called abnormal by the size of the segmented infarct{above}."

    @property
    def caution(self) -> str:
        return (
            f'The probability is calibrated for a cohort that is {self.prevalence:.0%} abnormal. "Normal" means that '
            "no infarct was found: other disease isn't looked for, and other enhancement may pass for infarct."
        )

    @property
    def description(self) -> BundleDescription:
        return {
            "licence_of_data": self.recipe.data.licence,
            "infarct_interval": {"weights": self.interval.weights} if self.interval else None,
            "note": f"{self.decision_rule} {self.caution}",
        }

    @property
    def file_names(self) -> list[str]:
        folds = range(self.recipe.data.folds)
        locators = [SHARED_LOCATOR] if self.format_version == 1 else map(locator_file, folds)
        names = [*map(segmenter_file, folds), *(locators if self.recipe.locator else [])]
        if self.classifier:
            names += map(classifier_file, folds)
            names += map(backbone_file, self.classifier.backbones if self.recipe.classifiers.frozen else ())
        return names


InfarctBundle = StoredBundle[InfarctIndex]


def open_infarct_bundle(where: Location | str | None) -> InfarctBundle:
    """Open the bundle in a folder, or else the starter bundle."""
    return InfarctBundle(*read_bundle(locate(where or STARTER), "infarct", _parse))


def _parse(stored: dict[str, Any], folder: Location) -> InfarctIndex:
    """Read bundle.json of any format. Networks of format 1 learnt from no cine, and don't find the right ventricle."""
    stored = deepcopy(stored)
    if stored["format_version"] == 1:
        segmenter = stored["recipe"]["segmenter"]
        segmenter |= {
            "from_cine": False,
            "ventricle_above": 0.5,
            "infarct_above_in_magnitude": segmenter["infarct_above"],
        }
        if locator := stored["recipe"]["locator"]:
            locator["left_only"] = True
    elif stored["format_version"] != FORMAT_VERSION:
        raise UsageError(f"{folder} is a bundle of format {stored['format_version']}. Upgrade cardiqc to open it.")
    return InfarctIndex.model_validate(stored)
