"""A bundle: the trained models in one folder, with what they were trained with. Nothing in it is a pickle."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.io.atomic import write_bytes, write_json
from cardiqc_ray.io.locations import Location, locate
from cardiqc_ray.io.settings import explain

FORMAT_VERSION = 1
STARTER = Path(__file__).parent.parent / "starter"
INDEX, CARD = "bundle.json", "MODEL_CARD.md"
DETECTOR, GATE = "detector.safetensors", "gate.skops"
DERIVED_NOTE = (
    "Trabeculae were derived by an intensity rule, not labelled by experts, and include papillary muscle. "
    "TV% can't be compared with the 27.4% cut-off, so no LVNC yes/no is given."
)


def segmenter_file(member: int) -> str:
    return f"segmenter-{member}.safetensors"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class GateRecord(BaseModel):
    terms: tuple[str, ...]
    max_risk: float
    high_risk: float
    fitted_for: dict[str, str]


class Index(BaseModel):
    """The content of bundle.json. `seen` holds fingerprints of the patients trained and calibrated on."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    labels: dict[int, str]
    trabeculae: Literal["derived", "labelled"]
    hashes: dict[str, str]
    gate: GateRecord
    seen: list[str]
    scores: dict[str, Any] = {}


@dataclass(frozen=True)
class Bundle:
    """Held as bytes, so that it travels to workers that can't see its folder."""

    index: Index
    files: dict[str, bytes]

    @property
    def hash(self) -> str:
        """Of all that shapes a result. Settings that a later release adds, with defaults, don't change it."""
        stated = self.index.model_dump(mode="json", exclude={"seen", "scores"}, exclude_unset=True)
        return sha256(json.dumps(stated, sort_keys=True).encode())

    @property
    def trabeculae_note(self) -> str | None:
        return DERIVED_NOTE if self.index.trabeculae == "derived" else None

    def save(self, folder: Location) -> None:
        for name, content in self.files.items():
            write_bytes(folder / name, content)
        write_json(folder / INDEX, self.index.model_dump(mode="json"))


def open_bundle(where: Location | str | None) -> Bundle:
    """The bundle in a folder, or the starter bundle."""
    folder = locate(where or STARTER)
    try:
        stored = json.loads((folder / INDEX).read_bytes())
        if isinstance(stored, dict) and stored.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise UsageError(f"{folder} is a bundle of format {stored['format_version']}. Upgrade cardiqc to open it.")
        index = Index.model_validate(stored)
        networks = [DETECTOR, *map(segmenter_file, range(len(index.recipe.segmenter.networks)))]
        files = {name: (folder / name).read_bytes() for name in (*networks, GATE)}
    except OSError as error:
        raise UsageError(f"{folder} isn't a whole bundle: {error.filename}: {error.strerror}.") from error
    except ValidationError as error:
        raise UsageError(f"{folder / INDEX} is damaged: {explain(error)}.") from error
    except ValueError as error:
        raise UsageError(f"{folder / INDEX} is damaged: {error}.") from error
    for name, content in files.items():
        if sha256(content) != index.hashes.get(name):
            raise UsageError(f"{folder / name} isn't the file that {INDEX} lists. Copy the bundle again.")
    if index.gate.fitted_for != {name: index.hashes[name] for name in networks}:
        raise UsageError(f"The gate in {folder} was fitted for other networks. Train the bundle again.")
    return Bundle(index, files)
