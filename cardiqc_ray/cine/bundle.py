"""A cine bundle: the detector, the segmenters and the gates."""

import json
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.presence.model import Presence
from cardiqc_ray.cine.published.cleaning import CleaningRules
from cardiqc_ray.cine.verdict.model import VerdictModel
from cardiqc_ray.core.config import Config, DataSource, GateKind, Recipe
from cardiqc_ray.core.description import BundleDescription
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LEFT_VENTRICLE, LabelSchema
from cardiqc_ray.nets.bundle import INDEX, BundleIndex, StoredBundle, check_recipe, read_bundle, segmenter_file
from cardiqc_ray.storage.locations import Location, locate

FORMAT_VERSION = 4
STARTER = Path(__file__).parent.parent / "starter"
DETECTOR, CLEANER = "detector.safetensors", "cleaner.safetensors"
GATE, PUBLISHED_GATE = "gate.skops", "published-gate.skops"
DERIVED_NOTE = (
    "Trabeculae were derived by an intensity rule, not labelled by experts, and include papillary muscle. "
    "TV% can't be compared with the 27.4% cut-off, so no LVNC yes/no is given."
)


@dataclass(frozen=True)
class Networks:
    """Weights that work together: a bundle's, or those of one fold. `segmenters` has a list for each fold.

    `presence` decides in which slices their outlines count.
    With `derived_trabeculae`, they learnt no expert's trabeculae, so the intensity rule replaces that class.
    """

    detector: bytes
    cleaner: bytes | None
    segmenters: list[list[bytes]]
    schema: LabelSchema = LEFT_VENTRICLE
    presence: Presence = field(default_factory=Presence)
    derived_trabeculae: bool = False


class Baseline(BaseModel):
    """A logistic regression, and the chance above which it rejects."""

    weights: list[float]
    intercept: float
    threshold: float


class GateRecord(BaseModel):
    """The fitted gates. Format 1 has no cleaning rules or baselines, and those before 4 have no `verdict`."""

    terms: tuple[str, ...]
    max_risk: float
    high_risk: float
    fitted_for: dict[str, str]
    cleaning: CleaningRules | None = None
    baselines: dict[str, Baseline] = {}
    right_ventricle: RightGate | None = None
    presence: Presence = Presence()
    verdict: VerdictModel | None = None


class Parent(BaseModel):
    """The bundle that another was adapted from, and all the data that it had learnt from."""

    hash: str
    sources: list[DataSource]


class Index(BundleIndex):
    """The content of bundle.json. `labels` is what the values of the masks meant, where --labels said."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    label_schema: LabelSchema = LEFT_VENTRICLE
    labels: dict[int, str]
    trabeculae: Literal["derived", "labelled"]
    gate: GateRecord
    parent: Parent | None = None

    @property
    def sources(self) -> list[DataSource]:
        """All the data whose terms bind the weights."""
        return [*(self.parent.sources if self.parent else ()), *self.recipe.data.sources]

    @property
    def description(self) -> BundleDescription:
        return {
            "licence_of_data": "; ".join(dict.fromkeys(one.licence for one in self.sources)),
            "max_risk": self.gate.max_risk,
            "verdict": self.gate.verdict.model_dump(mode="json") if self.gate.verdict else None,
            "trabeculae": self.trabeculae,
            "note": DERIVED_NOTE if self.trabeculae == "derived" else None,
        }

    @property
    def segmenter_files(self) -> list[list[str]]:
        kinds = len(self.recipe.segmenter.networks)
        return [[segmenter_file(fold * kinds + k) for k in range(kinds)] for fold in range(self.recipe.data.folds)]

    @property
    def network_files(self) -> list[str]:
        cleaner = [CLEANER] if self.gate.cleaning else []
        return [DETECTOR, *(name for fold in self.segmenter_files for name in fold), *cleaner]

    @property
    def file_names(self) -> list[str]:
        return [*self.network_files, GATE, *([PUBLISHED_GATE] if self.gate.cleaning else [])]


class Bundle(StoredBundle[Index]):
    @property
    def trabeculae_note(self) -> str | None:
        return self.index.description["note"]

    @property
    def networks(self) -> Networks:
        segmenters = [[self.files[name] for name in fold] for fold in self.index.segmenter_files]
        schema, presence = self.index.label_schema, self.index.gate.presence
        # An earlier bundle keeps its own trabeculae, or a run that goes on with it would mix two kinds of TV%.
        derived = self.index.trabeculae == "derived" and self.index.format_version >= 4
        return Networks(self.files[DETECTOR], self.files.get(CLEANER), segmenters, schema, presence, derived)

    def require_gate(self, kind: GateKind) -> None:
        if kind != "risk" and not self.index.gate.cleaning:
            raise UsageError(f"The bundle is of format 1, and has no {kind} gate. Train it again to choose that one.")


def open_bundle(where: Location | str | None) -> Bundle:
    """Open the bundle in a folder, or else the starter bundle."""
    folder = locate(where or STARTER)
    bundle = Bundle(*read_bundle(folder, "cine", _parse))
    if bundle.index.gate.fitted_for != {name: bundle.index.hashes[name] for name in bundle.index.network_files}:
        raise UsageError(f"The gate in {folder} was fitted for other networks. Train the bundle again.")
    return bundle


def _parse(stored: dict[str, Any], folder: Location) -> Index:
    """Read bundle.json of any format.

    Format 1 had one set of segmenters, and patients kept apart to fit the gate on. Before format 3, networks learnt
    from images as they were framed. Format 3 had a rule for the basal slice in place of presence.
    """
    version, stored = stored.get("format_version", FORMAT_VERSION), deepcopy(stored)
    if version in (1, 2):
        stored["recipe"]["enhancement"]["widen_close_crops"] = False
    if version == 1:
        stored["recipe"]["data"].pop("calibration_share", None)
        stored["recipe"]["data"]["folds"] = 1
    elif version not in (2, 3, FORMAT_VERSION):
        raise UsageError(f"{folder} is a bundle of format {version}. Upgrade cardiqc to open it.")
    return _with_presence(stored) if version == 3 else Index.model_validate(stored)


def _with_presence(stored: dict[str, Any]) -> Index:
    """Read format 3. The starter's presence takes the place of the basal rule, wherever that rule held.

    A share of 0 turned the rule off, to keep basal slices that the starter would drop. There the networks decide.
    """
    shares = [stored["recipe"]["segmenter"].pop(name, None) for name in ("basal_ring", "basal_ring_at_es")]
    index = Index.model_validate(stored)
    if index.recipe.segmenter.sees_stacks and 0 not in shares:
        index.gate.presence = starter_gates().presence
    return index


def starter_gates() -> GateRecord:
    """Read the starter's presence, gates and verdict, without its networks."""
    return GateRecord.model_validate(json.loads((STARTER / INDEX).read_bytes())["gate"])


def check_agrees(settings: Config, bundle: Bundle) -> None:
    bundle.require_gate(settings.curate.gate)
    if (settings.curate.folds or 0) > (folds := bundle.index.recipe.data.folds):
        raise UsageError(f"curate.folds is {settings.curate.folds}, but the bundle has {folds}.")
    check_recipe(settings, bundle.index.recipe)
