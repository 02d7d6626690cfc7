"""The folders that `train` and `evaluate` write, for any pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.core.types import Row
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.nets.bundle import INDEX
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.folders import claim, marker, private_folder
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import write_table


@dataclass(frozen=True)
class Evaluation:
    folder: Location
    scores: Row
    notes: list[str]


@contextmanager
def training_into(
    out: Location, kind: str, title: str, address: str | None, resources: Resources, progress: Progress
) -> Iterator[tuple[Location, Workers]]:
    """Hold `out` for output of this `kind`, and give its private folder, and workers that are sure to see it.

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


def write_scores(out: Location, scores: Row, patients: list[Row], slices: list[Row], names: list[Row]) -> None:
    """The rows number their patients, and only the private `names` say who those are."""
    write_table(out / "patients.parquet", patients)
    write_table(out / "slices.parquet", slices)
    write_table(private_folder(out) / "names.parquet", names)
    write_json(out / "scores.json", scores)
