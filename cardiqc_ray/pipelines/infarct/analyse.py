"""The second half of `infarct predict`: segment, decide and measure one stack."""

import torch

from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Phase, Row, Stack
from cardiqc_ray.io.nifti import encode_nifti
from cardiqc_ray.io.records import Record, Result
from cardiqc_ray.methods.infarct.attention import share_inside
from cardiqc_ray.methods.infarct.measures import count_voxels, has_ventricle, measure, shares, stack_flags
from cardiqc_ray.models.infarct.bundle import InfarctBundle
from cardiqc_ray.models.infarct.finder import Finder
from cardiqc_ray.models.runtime import Runtime, use_threads
from cardiqc_ray.pipelines.infarct.preview import preview
from cardiqc_ray.pipelines.read import Parcel, refused


class AnalyseLate:
    def __init__(self, bundle: InfarctBundle, batch: int, gpu: bool, threads: int) -> None:
        use_threads(threads)
        index, self._runtime = bundle.index, Runtime.choose(gpu, "fp32", batch)
        classifier = index.classifier if index.classifier and index.classifier.name == index.decider else None
        self._find = Finder(index.recipe, bundle.files, range(index.recipe.data.folds), classifier, self._runtime)
        self._decider, self._probability = index.decider, index.calibrations[index.decider].patients

    def __call__(self, parcel: Parcel[Stack] | Result) -> Result:
        if isinstance(parcel, Result):
            return parcel
        try:
            return self._analyse(parcel)
        except (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError):
            raise  # Whoever runs the stage tries again in a new process.
        except Exception as error:
            return refused(parcel.stack_id, error)

    def _analyse(self, parcel: Parcel[Stack]) -> Result:
        stack, spacing = parcel.stack, parcel.stack.grid.spacing
        findings = self._find(stack.pixels[0], stack.grid.aspect)
        if not has_ventricle(findings):
            raise NotOurs("no left ventricle in short axis was found")
        tissues, reading = findings.tissues, findings.readings[self._decider]
        probability, looks = float(self._probability(reading.score)), share_inside(reading, tissues.ventricle)
        measures = measure(tissues, spacing) | {"abnormal": probability >= 0.5, "abnormal_probability": probability}
        columns: Row = measures | {
            "n_slices": len(tissues),
            "n_frames": 1,
            "slice_spacing_mm": spacing.slice if spacing else None,
            "runtime": str(self._runtime),
            "agreement": findings.agreement,
            "attention_in_heart": looks[0],
            "attention_by_chance": looks[1],
            "flags": [*stack.flags, *stack_flags(findings, spacing, measures)],
        }
        slices = [
            {"phase": Phase.SINGLE, "slice_index": k, "has_infarct": bool(tissues[k].infarct.any()), "agreement": own}
            | shares(tissues[k])
            | count_voxels(tissues[k])
            for k, own in enumerate(findings.slice_agreements.tolist())
        ]
        return Result(
            Record(parcel.stack_id, Status.OK, None, columns, slices, parcel.masks_among_sources, parcel.digest),
            {Phase.SINGLE: encode_nifti(tissues.values, stack.grid)},
            preview(stack, tissues, reading.attention),
        )
