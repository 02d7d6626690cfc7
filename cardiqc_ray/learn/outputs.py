"""The folders that `train` and `evaluate` write, for any pipeline."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.core.types import Json
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.nets.bundle import INDEX, sha256
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.folders import claim, marker, private_folder
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import write_table

ScoresT = TypeVar("ScoresT")


@dataclass(frozen=True)
class Evaluation(Generic[ScoresT]):
    """What `train` and `evaluate` return: the folder that they wrote, the scores, and notes for their reader."""

    folder: Location
    scores: ScoresT
    notes: list[str]


@contextmanager
def training_into(
    out: Location, kind: str, title: str, address: str | None, resources: Resources, progress: Progress
) -> Iterator[tuple[Location, Workers]]:
    """Claim `out` for output of this `kind`, and yield its private folder and workers that are sure to see it.

    `title` is what messages call the folder.
    """
    with claim(out, kind), Session(address) as session:
        if (out / INDEX).exists():
            raise UsageError(f"{out} already holds a finished bundle. Choose another folder for --out.")
        session.require(title, marker(out.absolute(), kind).exists)
        private = private_folder(out).resolve()
        yield private, Workers(session, resources, private / "tune", progress)


def check_any_unseen(unseen: Sequence[object], data: Location) -> None:
    if not unseen:
        raise CardiqcError(f"The bundle was trained or calibrated on every patient in {data}: none can score it.")


def file_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: sha256(content) for name, content in files.items()}


def write_rows(path: Location, rows: Sequence[Json]) -> None:
    """Write a table with the columns that its rows have. Those depend on the bundle's gates and classifiers."""
    write_table(path, pa.Table.from_pylist(rows))


def write_scores(
    out: Location, scores: Json, patients: Sequence[Json], slices: Sequence[Json], names: Sequence[Json]
) -> None:
    """Write an evaluation's files. The rows only number their patients, and the private `names` say who those are."""
    write_rows(out / "patients.parquet", patients)
    write_rows(out / "slices.parquet", slices)
    write_rows(private_folder(out) / "names.parquet", names)
    write_json(out / "scores.json", scores)
