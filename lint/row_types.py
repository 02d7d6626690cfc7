"""Print the tables' rows as TypeScript types, so that the pages' scripts are checked against the real columns."""

from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Union, get_args, get_origin, get_type_hints, is_typeddict

import cardiqc_ray
from cardiqc_ray.core import rows
from cardiqc_ray.storage.tables import schema_of


def typescript_type(hint: type) -> str:
    if get_origin(hint) in (UnionType, Union):
        return " | ".join(map(typescript_type, get_args(hint)))
    if get_origin(hint) is list:
        return f"Array<{typescript_type(get_args(hint)[0])}>"
    # Enums and dates reach a page as text.
    return {NoneType: "null", bool: "boolean", int: "number", float: "number"}.get(hint, "string")


def main() -> None:
    pipelines = sorted(path.parent.name for path in Path(cardiqc_ray.__file__).parent.glob("*/report"))
    modules = [rows, *(import_module(f"cardiqc_ray.{name}.rows") for name in pipelines)]
    for module in modules:
        for name, row in vars(module).items():
            if is_typeddict(row) and row.__module__ == module.__name__:
                hints = get_type_hints(row)
                columns = (f"{column}: {typescript_type(hints[column])}" for column in schema_of(row).names)
                print(f"type {name} = {{ {'; '.join(columns)} }};")


if __name__ == "__main__":
    main()
