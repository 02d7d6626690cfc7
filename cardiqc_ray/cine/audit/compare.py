"""The label audit of one phase, and how a run keeps its results."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cardiqc_ray.cine.audit.findings import audit_slice
from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.manifest import Source, StackRef, Status
from cardiqc_ray.core.types import Row, frame_of
from cardiqc_ray.labelled.label_maps import LabelMapping
from cardiqc_ray.labelled.references import Reference, References, check_shape
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.masks import read_mask

AUDIT_FILE, REFERENCES_FILE = "tables/audit/part-0.parquet", "tables/references/part-0.parquet"
PAIRS_FILE = "private/references/part-0.parquet"
SCORES = pa.schema(
    [(name, pa.float64()) for name in ("suspicion", "disagreement", "cavity_dice", "myocardium_dice")]
    + [("finding", pa.string())]
)
AUDIT = pa.schema(
    [("stack_id", pa.string()), ("phase", pa.string()), ("slice_index", pa.int32()), *SCORES, ("image_id", pa.string())]
)
REFERENCES = pa.schema(
    [(name, pa.string()) for name in ("stack_id", "phase", "status", "reason", "image_id", "reference_id")]
)
PAIRS = pa.schema([(name, pa.string()) for name in ("stack_id", "phase", "path")])


@dataclass(frozen=True)
class Audited:
    """`outcome` is a row of the references table. `values` are those that the mask holds."""

    outcome: Row
    slices: Sequence[Row] = ()
    sources: tuple[Source, ...] = ()
    values: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Audit:
    run: RunFolder
    references: References
    mapping: LabelMapping

    def __call__(
        self, ref: StackRef, stack: Row, phase: str, risks: list[float], not_slices: Collection[int]
    ) -> Audited:
        which = {"stack_id": stack["stack_id"], "phase": phase, "image_id": stack["image_id"]}
        try:
            reference = self.references.read(ref, frame_of(stack, phase), not_slices)
            model = read_mask(self.run.path, stack["stack_id"], phase, reference.grid)
            check_shape(reference.values.shape, model.values.shape)
            labels = self.mapping.translate(reference.values)
            if not labels.ventricle.any():
                raise BadInput(f'under the label map "{self.mapping.name}", the reference mask has no left ventricle')
        except InputError as error:
            return Audited(which | {"status": error.status, "reason": str(error)})
        except CardiqcError:
            raise
        except Exception as error:  # One odd mask mustn't end every later run. The error's text may hold its path.
            return Audited(which | {"status": Status.FAILED, "reason": f"unexpected {type(error).__name__}"})
        labelled = set(self.mapping.meanings.values())
        return Audited(
            which | {"status": Status.OK, "reference_id": reference_id(self.run, reference)},
            [
                which | {"slice_index": k} | audit_slice(model[k], labels[k], risks[k], labelled)
                for k in np.flatnonzero(reference.labelled).tolist()
            ],
            reference.sources,
            frozenset(map(int, np.unique(reference.values[reference.labelled]))),
        )


def reference_id(run: RunFolder, reference: Reference) -> str:
    return run.pseudonym("r", reference.digest)


def describe_label_mapping(mapping: LabelMapping) -> Row:
    meanings = {str(value): label.name.lower() for value, label in mapping.meanings.items()}
    return {"label_map": mapping.name, "meanings": meanings}


def audited_label_mapping(description: Mapping[str, Any], key: str = "audit") -> LabelMapping | None:
    """The label map of the run's last finished audit, from run.json. Under the key `labels`, the last one asked for."""
    if not (entry := description.get(key)):
        return None
    return LabelMapping(
        entry["label_map"], {int(value): Label[name.upper()] for value, name in entry["meanings"].items()}
    )
