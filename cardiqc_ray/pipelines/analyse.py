"""The second half of `curate`: observe, judge and measure one stack."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from cardiqc_ray.core.config import Config
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Observation, Phase, Row
from cardiqc_ray.io.nifti import encode_nifti
from cardiqc_ray.io.records import Record, Result
from cardiqc_ray.methods.flags import stack_flags
from cardiqc_ray.methods.measures import LVNC_TV_PERCENT, count_voxels, measure
from cardiqc_ray.models.bundle import Bundle
from cardiqc_ray.models.gate_file import load_gates
from cardiqc_ray.pipelines.observe import Observer
from cardiqc_ray.pipelines.prepare import Prepared
from cardiqc_ray.pipelines.preview import preview
from cardiqc_ray.pipelines.read import Parcel, refused


class Analyse:
    def __init__(self, bundle: Bundle, config: Config, gpu: bool, threads: int) -> None:
        curation, networks = config.curate, bundle.networks
        self._gates, self._kind = load_gates(bundle, curation.max_risk), curation.gate
        screen = None if curation.segment_rejected else self._gates.worth_segmenting
        networks = networks if curation.gate == "cleaning" else replace(networks, cleaner=None)
        self.observer = Observer(bundle.index.recipe, networks, config, gpu, threads, screen)
        self._diagnoses = bundle.index.trabeculae == "labelled"

    def __call__(self, parcel: Parcel | Result) -> Result:
        return self._settle(parcel, None)

    def together(self, parcels: Sequence[Parcel | Result]) -> list[Result]:
        """On a GPU the stacks share batches. A CPU gains nothing by that, and its last digits would depend on it."""
        seen: dict[int, tuple[Prepared, Observation]] = {}
        if self.observer.runtime.device != "cpu":
            with suppress(Exception):  # Each is then observed alone, and the culprit meets its error again.
                stacks = {
                    k: self.observer.enhanced(one.stack) for k, one in enumerate(parcels) if isinstance(one, Parcel)
                }
                observations = self.observer.together(list(stacks.values()))
                seen = dict(zip(stacks, zip(stacks.values(), observations, strict=True), strict=True))
        return [self._settle(parcel, seen.get(k)) for k, parcel in enumerate(parcels)]

    def _settle(self, parcel: Parcel | Result, seen: tuple[Prepared, Observation] | None) -> Result:
        if isinstance(parcel, Result):
            return parcel
        try:
            stack, observation = seen or (enhanced := self.observer.enhanced(parcel.stack), self.observer(enhanced))
            return self._analyse(parcel, stack, observation)
        except (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError):
            raise  # The process may be spoilt for the next stack, so whoever runs it tries again in a new one.
        except Exception as error:
            if isinstance(error, RuntimeError) and re.search("CUDA|CUBLAS|CUDNN", str(error), re.IGNORECASE):
                raise  # These libraries have no errors of their own kind.
            return refused(parcel.stack_id, error)

    def _analyse(self, parcel: Parcel, stack: Prepared, observation: Observation) -> Result:
        if not observation.has_heart:
            raise NotOurs("no left ventricle in short axis was found")
        phases, spacing = observation.phases, stack.grid.spacing
        masks = {phase: seen.labels for phase, seen in phases.items()}
        measures = measure(masks, spacing)
        flags = stack_flags(masks, spacing, measures)
        if any(row["screened_out"] for seen in phases.values() for row in seen.features):
            # A sum over some of the slices would pass for a small heart.
            measures, flags = dict.fromkeys(measures), ["slices_not_segmented", *{"no_spacing"} & {*flags}]
        tv_percent = measures["tv_percent"]
        columns: Row = measures | {
            "n_slices": stack.images.shape[1],
            "n_frames": len(stack.images),
            "slice_spacing_mm": spacing.slice if spacing else None,
            "ed_frame": phases[Phase.ED].frame if Phase.ED in phases else None,
            "es_frame": phases[Phase.ES].frame if Phase.ES in phases else None,
            "lvnc": tv_percent >= LVNC_TV_PERCENT if self._diagnoses and tv_percent is not None else None,
            "runtime": str(self.observer.runtime),
            "flags": [*stack.flags, *flags],
        }
        slices = [
            {"phase": phase, "slice_index": index, "quality": verdict.quality, "risk": verdict.risk}
            | {"model_keep": verdict.keep, "model_reason": verdict.reason}
            | count_voxels(seen.labels[index])
            | seen.features[index]
            for phase, seen in phases.items()
            for index, verdict in enumerate(self._gates.judge(seen.features, self._kind))
        ]
        return Result(
            Record(parcel.stack_id, Status.OK, None, columns, slices, parcel.masks_among_sources, parcel.digest),
            {phase: encode_nifti(labels.values, stack.grid) for phase, labels in masks.items()},
            preview(stack, observation),
        )
