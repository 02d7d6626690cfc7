"""`cardiqc tune-enhancement` shows a few slices under sliders, and saves their settings as a config for training."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import yaml

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.report.slider_samples import SliderSamples
from cardiqc_ray.cine.report.sliders import slider_routes
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.report.server import serving
from cardiqc_ray.run.scan import take_manifest
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config, read_mapping
from cardiqc_ray.storage.store import Store

_SAMPLE_SLICES = 20
_HEADING = "# For cardiqc train --config. The enhancement travels with a bundle, so curate can't change it.\n"


@contextmanager
def tune_enhancement(
    source: Location | str, out: Path, *, config: Path | None = None, port: int = 0, progress: Progress = SILENT
) -> Iterator[str]:
    """Serve the page for as long as the `with` block lasts, and give its address.

    The sliders start from `config`. Saving writes it to the new file `out`, with their values.
    """
    start = read_config(config).enhancement
    file = _ConfigFile(out, read_mapping(config) if config else {})
    if not (source := locate(source)).exists():
        raise UsageError(f"INPUT {source} doesn't exist.")
    with Session(None) as session:
        manifest = take_manifest(source, None, CINE.select, session, progress)
    samples = SliderSamples(Store(source.absolute()), manifest.stacks, _SAMPLE_SLICES)
    if not samples:
        raise CardiqcError("INPUT holds no stack that could be read. cardiqc scan says why.")
    with serving(slider_routes(samples, start, file.save, out.name), port) as address:
        yield address


class _ConfigFile:
    """The config that the page saves. It never overwrites a file that something else wrote."""

    def __init__(self, path: Path, base_config: Mapping[str, object]) -> None:
        if path.exists():
            raise UsageError(f"{path} exists. Choose a new file for --out; --config {path} starts from its settings.")
        if not path.parent.is_dir():
            raise UsageError(f"--out {path}: the folder {path.parent} doesn't exist.")
        self._path = path
        self._base_config = base_config
        self._written = b""
        self._lock = threading.Lock()

    def save(self, enhancement: Enhancement) -> None:
        config = {**self._base_config, "enhancement": enhancement.model_dump()}
        text = _HEADING + yaml.safe_dump(config, sort_keys=False)
        with self._lock:
            if self._path.exists() and self._path.read_bytes() != self._written:
                raise UsageError(f"Something else has written {self._path.name} meanwhile. Move it, and save again.")
            write_bytes(self._path, text.encode())
            self._written = text.encode()
