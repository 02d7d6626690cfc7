"""Scan INPUT in this process, with no run and no workers. `run/scan.py` takes the same steps for a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cardiqc_ray.archive.assembly import assemble_manifest
from cardiqc_ray.archive.catalog import Catalog, temporary_catalog
from cardiqc_ray.archive.dicom.selection import SelectStacks, cine_stacks
from cardiqc_ray.archive.survey import Survey
from cardiqc_ray.core.manifest import Manifest, Source
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import Store


def take_inventory(root: Location, select: SelectStacks = cine_stacks) -> Manifest:
    """Find the stacks in a file or under a folder."""
    with examined_catalog(root) as catalog:
        return assemble_manifest(catalog, root, select)


@contextmanager
def examined_catalog(root: Location, is_wanted: Callable[[Source], bool] = lambda source: True) -> Iterator[Catalog]:
    """Read the headers of the wanted files under `root` into a temporary catalog."""
    with temporary_catalog() as catalog:
        catalog.take_listing(file for file in Store(root).listing() if is_wanted(Source(file.path)))
        # The second round reads the members of zip and tar files.
        while sources := list(catalog.unexamined()):
            catalog.note(Survey(root)(sources))
        yield catalog
