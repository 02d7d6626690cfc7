"""A bundle of any pipeline: its trained models in one folder, with what they were trained with. Nothing is a pickle."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from cardiqc_ray.core.config import Section
from cardiqc_ray.core.description import BundleDescription, pipeline_name
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelSchema
from cardiqc_ray.storage.atomic import write_bytes, write_json
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.settings import explain

INDEX, CARD = "bundle.json", "MODEL_CARD.md"
# How messages name a pipeline, where its name alone reads badly.
_USES = {"infarct": "infarcts"}


class BundleIndex(BaseModel):
    """What every bundle.json holds. `seen` lets a score leave out the patients that the bundle learnt from."""

    format_version: int = 1
    recipe: Section
    label_schema: LabelSchema
    hashes: dict[str, str]
    seen: list[str]
    scores: dict[str, Any] = {}
    development: dict[str, Any] = {}

    @property
    def file_names(self) -> list[str]:
        return list(self.hashes)

    @property
    def description(self) -> BundleDescription:
        """Describe the bundle for run.json, which adds its hash."""
        return {"note": None}


AnyIndex = TypeVar("AnyIndex", bound=BundleIndex)


@dataclass(frozen=True)
class StoredBundle(Generic[AnyIndex]):
    """A bundle held as bytes, so that it travels to workers that can't see its folder. `stored` is bundle.json."""

    index: AnyIndex
    files: dict[str, bytes]
    hash: str
    stored: bytes = b""


def segmenter_file(member: int) -> str:
    return f"segmenter-{member}.safetensors"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def copy_bundle(bundle: StoredBundle[Any], folder: Location) -> None:
    """Write a bundle into a folder, unless it is there already. Any other bundle there is replaced."""
    if not ((folder / INDEX).exists() and (folder / INDEX).read_bytes() == bundle.stored):
        (folder / INDEX).unlink(missing_ok=True)
        for name, content in (bundle.files | {INDEX: bundle.stored}).items():
            write_bytes(folder / name, content)


def bundle_hash(stored: Mapping[str, Any]) -> str:
    """Hash all in bundle.json that shapes a result. A run knows its bundle by this hash, in every release."""
    stated = {name: value for name, value in stored.items() if name not in ("seen", "scores", "development")}
    return sha256(json.dumps(stated, sort_keys=True).encode())


def save_bundle(folder: Location, index: BaseModel, files: Mapping[str, bytes]) -> None:
    """Write a new bundle. The index goes last, so a folder that has one is whole."""
    for name, content in files.items():
        write_bytes(folder / name, content)
    write_json(folder / INDEX, index.model_dump(mode="json"))


def read_bundle(
    folder: Location, pipeline: str, parse: Callable[[dict[str, Any], Location], AnyIndex]
) -> tuple[AnyIndex, dict[str, bytes], str, bytes]:
    """Read the fields of a `StoredBundle`, and check each file against the hash that the index lists."""
    try:
        stored = json.loads(text := (folder / INDEX).read_bytes())
        if (found := pipeline_name(stored)) != pipeline:
            has, needs = (_USES.get(name, name) for name in (found, pipeline))
            raise UsageError(f"{folder} is a bundle for {has}, and this command needs one for {needs}.")
        index = parse(stored, folder)
        files = {name: (folder / name).read_bytes() for name in index.file_names}
    except OSError as error:
        raise UsageError(f"{folder} isn't a whole bundle: {error.filename}: {error.strerror}.") from error
    except ValidationError as error:
        raise UsageError(f"{folder / INDEX} is damaged: {explain(error)}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{folder / INDEX} is damaged: {error}.") from error
    for name, content in files.items():
        if sha256(content) != index.hashes.get(name):
            raise UsageError(f"{folder / name} isn't the file that {INDEX} lists. Copy the bundle again.")
    return index, files, bundle_hash(stored), text


def check_recipe(settings: Section, recipe: Section) -> None:
    """Refuse a config that contradicts what the bundle was trained with, since it would change nothing."""
    stated = settings.model_dump(mode="json", include=set(type(recipe).model_fields), exclude_unset=True)
    if listed := "; ".join(setting_differences(stated, recipe.model_dump(mode="json"))):
        raise UsageError(
            f"The config sets what the bundle was trained with otherwise: {listed}. "
            "Leave those settings out, or train a bundle with them."
        )


def setting_differences(new: object, old: object, path: str = "") -> Iterator[str]:
    """Describe each setting of `new` that has another value in `old`. Both are configs as JSON."""
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old) > 0 and isinstance(new[0], dict):
        new, old = dict(enumerate(new)), dict(enumerate(old))
    if isinstance(new, dict) and isinstance(old, dict):
        for key, value in new.items():
            yield from setting_differences(value, old.get(key), f"{path}.{key}" if path else key)
    elif new != old:
        yield f"{path} is {new}, and was {old}"
