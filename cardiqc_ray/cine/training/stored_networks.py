"""Takes a bundle's networks in place of training them, so that all else can be fitted anew."""

import json
from dataclasses import dataclass

from cardiqc_ray.cine.bundle import Bundle
from cardiqc_ray.cine.training.data_sets import LabelledData
from cardiqc_ray.cine.training.networks import NetworkTrial, Role
from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelSchema
from cardiqc_ray.learn.split import Split
from cardiqc_ray.learn.trials import Plan
from cardiqc_ray.nets.bundle import check_recipe, sha256
from cardiqc_ray.storage.locations import Location

SPLIT = "split.json"


@dataclass(frozen=True)
class StoredNetwork(NetworkTrial):
    """A network whose training is over: its weights are `start`."""

    @classmethod
    def of(cls, weights: bytes, recipe: Recipe, role: Role, schema: LabelSchema, folder: Location) -> "StoredNetwork":
        """Name it after its weights, since files of scores in `folder` are named after their network."""
        name = sha256(weights)[:12]
        plan = Plan(recipe.seed, [], [], recipe.segmenter.schedule, folder / name)
        return cls(name, plan, recipe, role, frozenset(), {}, weights, schema)

    @property
    def done(self) -> bool:
        return True

    def weights(self) -> bytes:
        assert self.start
        return self.start


def recipe_around(bundle: Bundle, settings: Config) -> Recipe:
    """Return the bundle's recipe with the config's `gate`, and refuse a config that changes anything else.

    A bundle keeps no detector that left out a fold, so the new gates do without the detector's features.
    """
    if bundle.index.parent:
        raise UsageError("That bundle was adapted, so each network has seen every patient. Use --from with it instead.")
    if not bundle.index.gate.cleaning:
        raise UsageError("That bundle is of format 1, whose networks left out no folds. Train it again.")
    recipe = bundle.index.recipe
    free: dict[str, bool | set[str]] = {"gate": True, "detector": {"folds"}}
    check_recipe(Config(**settings.model_dump(exclude_unset=True, exclude=free)), recipe)
    gate = recipe.gate.model_copy(update=settings.gate.model_dump(exclude_unset=True))
    return recipe.model_copy(update={"gate": gate, "detector": recipe.detector.model_copy(update={"folds": 0})})


def stored_split(bundle: Bundle, folder: Location, data: LabelledData) -> Split:
    """Read the split that the bundle in `folder` was trained with, and refuse data of any other patients."""
    path = (folder if bundle.index.recipe.data.public else folder / "private") / SPLIT
    try:
        stored = json.loads(path.read_bytes())
        split = Split(stored["folds"], stored["test"])
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"--networks needs {path}, which says whom each network left out: {error}.") from error
    patients, listed = set(data.fingerprints), {*split.development, *split.test}
    learnt_from = data.known_to(bundle.index.seen)
    for odd, fault in (
        (listed - patients, "is in its split, but not in the data"),
        (patients - listed, "is in the data, but not in its split"),
        (learnt_from ^ set(split.development), "has other images than it had then"),
    ):
        if odd:
            raise UsageError(
                f"--networks needs the patients that {folder} was trained on, and {min(odd)} {fault}. "
                "For other patients, adapt the bundle with --from, or train a new one."
            )
    return split
