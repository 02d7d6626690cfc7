"""The files that a run has for each stack: its record, its masks and its preview."""

import hashlib
import json

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.records import Record, Result
from cardiqc_ray.core.types import Json, Outlines, Phase
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location

# Where a mask goes that is in the way of a new one, and may be somebody's work.
SET_ASIDE = "review/set-aside"


def mask_name(stack_id: str, phase: str) -> str:
    return f"masks/{stack_id}_{phase}.nii.gz"


def right_ventricle_of(phase: str) -> str:
    """Name the mask of a phase's right ventricle."""
    return f"{phase}_rv"


def sheet_name(stack_id: str) -> str:
    return f"previews/{stack_id}.jpg"


def outlines_name(stack_id: str) -> str:
    return f"previews/{stack_id}.json"


def file_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def set_aside(run: Location, name: str, content: bytes) -> None:
    write_bytes(run / SET_ASIDE / name.replace(".", f"-{file_hash(content)[:8]}.", 1), content)


def read_record(run: Location, stack_id: str) -> Record | None:
    """Read a stack's record. One that is missing or damaged is None, so that the stack is done again."""
    try:
        stored = json.loads((run / record_name_of(stack_id)).read_bytes())
        return Record(extra_rows=stored.pop("further", {}), **stored | {"status": Status(stored["status"])})
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None


def read_outlines(run: Location, stack_id: str) -> Outlines:
    """Read the model's contours, which the pages draw over a stack's preview."""
    return Outlines(**json.loads((run / outlines_name(stack_id)).read_bytes()))


def record_json(record: Record) -> Json:
    """Give a record the form of its file, in which the extra rows are called `further`."""
    fields = {name: value for name, value in vars(record).items() if value or name != "slice_hashes"}
    return {"further" if name == "extra_rows" else name: value for name, value in fields.items()}


def record_name_of(stack_id: str) -> str:
    return f"records/{stack_id}.json"


def phase_mask_names() -> list[str]:
    """List the names that the masks of single phases can have. Any other mask is a pipeline's extra one."""
    return [name for phase in map(str, Phase) for name in (phase, right_ventricle_of(phase))]


def files_of_result(result: Result) -> dict[str, bytes]:
    stack_id, preview = result.record.stack_id, result.preview
    files = {mask_name(stack_id, name): content for name, content in result.masks.items()}
    if preview:
        files[sheet_name(stack_id)] = preview.sheet
        files[outlines_name(stack_id)] = json.dumps(vars(preview.outlines)).encode()
    return {name: content for name, content in files.items() if content}


def mask_names(record: Record) -> list[str]:
    """List the names of a stack's masks. A record from before 0.3.0 doesn't, and has one for each phase."""
    return list(record.mask_hashes or dict.fromkeys(row["phase"] for row in record.slices))


def files_of_record(record: Record) -> set[str]:
    masks = {mask_name(record.stack_id, name) for name in mask_names(record)}
    return masks and masks | {sheet_name(record.stack_id), outlines_name(record.stack_id)}
