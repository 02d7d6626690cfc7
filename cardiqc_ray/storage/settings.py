"""Reading the YAML files that users write: configs and label maps."""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from cardiqc_ray.core.config import Choices, Config, Section
from cardiqc_ray.core.errors import UsageError

Settings = TypeVar("Settings", bound=Section)


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses a key given twice, where YAML libraries silently take the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.YAMLError(f'"{key.value}" is given twice (line {key.start_mark.line + 1})')
        return super().construct_mapping(node, deep)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        """Read 010 as 10 and 1:30 as text. YAML 1.1 reads them as 8 and 90, which nobody means."""
        if ":" in node.value:
            return node.value
        return int(node.value) if node.value.isdecimal() else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)


def read_mapping(path: Path) -> dict[Any, Any]:
    """Read a YAML file that holds one mapping. Any fault in it raises `UsageError`."""
    try:
        with path.open("rb") as stream:
            content = yaml.load(stream, _Loader)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UsageError(f"{path} isn't valid YAML: {' '.join(str(error).split())}") from error
    if content is not None and not isinstance(content, dict):
        raise UsageError(f'{path} must hold lines of "name: value".')
    return content or {}


def explain(error: ValidationError) -> str:
    """Put pydantic's complaints into one line that names each wrong setting."""
    return "; ".join(
        ".".join(map(str, fault["loc"])) + ": " + ("no such setting" if "extra" in fault["type"] else fault["msg"])
        for fault in error.errors()
    ).removeprefix(": ")


def read_config(path: Path | None) -> Config:
    return read_settings(path, Config)


def read_settings(path: Path | None, kind: type[Settings]) -> Settings:
    """Read and validate a YAML file of settings. Without a file, return the defaults."""
    stated = read_mapping(path) if path else {}
    try:
        settings = kind.model_validate(stated)
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error)}.") from error
    for name in _yes_or_no_as_number(stated, settings):
        raise UsageError(f"{path}: {name} takes a number, not yes or no. Leave it out to get its default.")
    return settings


def _yes_or_no_as_number(stated: object, parsed: object, name: str = "") -> Iterator[str]:
    """Yield the names of the settings whose `yes` or `no` pydantic turned into 1 or 0."""
    if isinstance(stated, bool) and not isinstance(parsed, bool):
        yield name
    elif isinstance(stated, dict):
        for key, value in stated.items():
            parsed_value = parsed.get(key) if isinstance(parsed, dict) else getattr(parsed, key, None)
            yield from _yes_or_no_as_number(value, parsed_value, f"{name}.{key}".removeprefix("."))
    elif isinstance(stated, list) and isinstance(parsed, list | tuple):
        for value, parsed_value in zip(stated, parsed, strict=False):
            yield from _yes_or_no_as_number(value, parsed_value, name)


def read_spacing(text: str) -> tuple[float, float, float] | None:
    try:
        return Choices.model_validate({"spacing": text.split(",")}).spacing
    except ValidationError as error:
        raise UsageError(f'--spacing takes three sizes in mm, such as 1.4,1.4,10, not "{text}".') from error


def with_given_spacing(choices: Settings, text: str | None) -> Settings:
    """Replace the config's spacing with that of --spacing, if the option was given."""
    return choices.model_copy(update={"spacing": read_spacing(text)}) if text else choices
