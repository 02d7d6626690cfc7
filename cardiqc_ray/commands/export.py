"""`cardiqc export`: a curated run, for the next tool."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cardiqc_ray.cluster.session import Session
from cardiqc_ray.commands.runs import kind_of, notes_on_edits, parts_of
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.core.types import Row
from cardiqc_ray.export import images as exporting
from cardiqc_ray.export.cases import File, Structure
from cardiqc_ray.export.folder import count_foreign, publish
from cardiqc_ray.export.images import Member, Outcome, Reread, Writer
from cardiqc_ray.export.splits import assign_folds
from cardiqc_ray.export.tables import table_files
from cardiqc_ray.labelled.references import References
from cardiqc_ray.review.decisions import lapsed_notes, standing
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.folder import RunFolder, description_of, outermost, read_run
from cardiqc_ray.run.images import find_input
from cardiqc_ray.run.manifests import saved_manifest
from cardiqc_ray.run.scan import take_manifest
from cardiqc_ray.storage.folders import marker
from cardiqc_ray.storage.locations import Location, is_inside, locate
from cardiqc_ray.storage.store import Store

FORMATS, MASKS = ("nnunet", "yolo", "png", "dicom-seg", "csv"), ("model", "reference")
_FOR_TRAINING = ("nnunet", "yolo", "png")
IDENTIFIERS_NOTE = (
    "DICOM SEG carries identifiers: each file has the patient's name and ID, dates, and the UIDs of its source "
    "images. Guard this folder as you do INPUT."
)


@dataclass(frozen=True)
class ExportSummary:
    out: Path
    kind: str
    outcome: Outcome


def export(
    run: Location | str,
    kind: str,
    out: Path | str,
    *,
    where: str | None = None,
    masks: str = "model",
    trabeculae: bool = False,
    identified: bool = False,
    source: Location | str | None = None,
    key_file: Path | None = None,
    folds: int = 5,
    seed: int = 0,
    progress: Progress = SILENT,
) -> ExportSummary:
    """Write the slices of `run` that pass `where` to `out`, in the format `kind`. The run isn't changed.

    With `trabeculae`, those that a rule derived keep their own label. `identified` adds private/exams to exams.csv.
    """
    run, folder, by_reference, outcome = locate(run), locate(out), masks == "reference", Outcome()
    if not isinstance(folder, Path):
        raise UsageError("An export's --out is a folder on this machine. Copy it to S3 afterwards.")
    _check_arguments(run, kind, folder, masks, identified, folds, seed)
    curated = kind_of(run).review.open(run, source, key_file)
    _check_parts(run)
    bundle = curated.description.get("bundle", {})
    derived = not by_reference and bundle.get("trabeculae") == "derived"
    merged = derived and not trabeculae and kind in _FOR_TRAINING
    structures = exporting.structures_in(curated, by_reference, merged)
    slices, chosen = exporting.choose(curated, where, outcome)
    outcome.notes += lapsed_notes(curated.stacks.select(["stack_id", "image_id"]).to_pylist(), read_decisions(run))
    asked: Row = {
        "format": kind,
        "where": where,
        "masks": masks,
        "carries_identifiers": identified or kind == "dicom-seg",
    }
    if derived and not merged and kind != "yolo":
        outcome.notes.append(bundle["note"])
    licence = f"The weights that curated this were trained on data under this licence: {bundle['licence_of_data']}."
    outcome.notes.append(licence)
    files: Iterable[File]
    if kind == "csv":
        files = table_files(curated, slices.filter(chosen), where is not None, identified, outcome)
        outcome.notes += notes_on_edits(run)
        for part in parts_of(run):
            theirs = description_of(part)["bundle"]["licence_of_data"]
            outcome.notes.append(f"The weights for {part.name}/ were trained on data under this licence: {theirs}.")
    else:
        members = exporting.members_of(curated, slices, chosen, kind, by_reference, outcome)
        keyed = read_run(run, key_file)
        reread = _rereader(curated, keyed, _find_input(keyed, source, folder), members, structures, progress)
        usable_stacks = {member.stack["stack_id"] for member in members if any(map(any, member.usable.values()))}
        dealt = assign_folds([row for row in curated.stacks.to_pylist() if row["image_id"]], usable_stacks, folds, seed)
        outcome.notes += _cautions(kind, members, len(set(dealt.values())), folds)
        own = exporting.kind_of_export(curated)
        writer = Writer(kind, reread, dealt, own, own.clip_percentile(curated), derived, licence, outcome)
        files = writer.files(_counted(members, progress))
        asked |= {"seed": seed, "folds": len(set(dealt.values()))}
        asked |= {} if kind == "yolo" else {"labels": _labels(structures)}

    def described() -> Iterator[File]:
        yield from files
        yield exporting.description_file(curated, asked, outcome)

    publish(folder, described())
    outcome.notes += _of_the_folder(kind, folder)
    return ExportSummary(folder, kind, outcome)


def _check_arguments(run: Location, kind: str, out: Path, masks: str, identified: bool, folds: int, seed: int) -> None:
    for option, given, known in (("--format", kind, FORMATS), ("--masks", masks, MASKS)):
        if given not in known:
            raise UsageError(f'{option} is one of {", ".join(known)}, not "{given}".')
    if folds < 2 or seed < 0:
        raise UsageError("--folds is 2 or more, and --seed 0 or more.")
    if masks == "reference" and kind in ("csv", "dicom-seg"):
        why = "The tables hold measures of the model's masks" if kind == "csv" else "DICOM has no reference masks"
        raise UsageError(f"{why}, so --masks reference is for nnunet, yolo and png.")
    if identified and kind != "csv":
        raise UsageError("--identified is for --format csv.")
    if identified or kind == "dicom-seg":
        # As it is written too: a link that leads out of the run would still be copied with it.
        ways = (Path(os.path.normpath(out.absolute())), out.resolve())
        if any(_is_run(folder) for way in ways for folder in (way, *way.parents)):
            raise UsageError("This export carries identifiers, and a run may be shared. Choose an --out outside RUN.")


def _is_run(folder: Path) -> bool:
    """A copy may lack the hidden marker."""
    return marker(folder, "run").exists() or ((folder / "run.json").is_file() and (folder / "tables/stacks").is_dir())


def _check_parts(run: Location) -> None:
    """The exams have a part's measures as its stored tables give them, which a killed review leaves behind its log."""
    for part in parts_of(run):
        if read_decisions(part) and not kind_of(part).review.open(part, None, None).is_stored():
            raise CardiqcError(f"The tables of {part} are behind its review log. Run cardiqc report {run} first.")


def _find_input(run: RunFolder, given: Location | str | None, out: Path) -> Location:
    source = find_input(run, given)
    if is_inside(out, source) and not (is_inside(out, whole := outermost(run.path)) and is_inside(whole, source)):
        raise UsageError("--out lies inside INPUT, where the export would be curated as new scans. Choose another.")
    return source


def _rereader(
    curated: ReviewedRun,
    run: RunFolder,
    source: Location,
    members: list[Member],
    structures: list[Structure],
    progress: Progress,
) -> Reread:
    if not (manifest := saved_manifest(run)):
        with Session(None) as session:
            manifest = take_manifest(source, outermost(run.path), kind_of(run.path).pipeline.select, session, progress)
    refs, store = {run.stack_id(ref): ref for ref in manifest.stacks}, Store(source)
    if gone := [member.stack["stack_id"] for member in members if member.stack["stack_id"] not in refs]:
        raise CardiqcError(
            f"{len(gone):,} of {len(members):,} stacks, such as {gone[0]}, are no longer under {source} as they were. "
            "Give the archive's place with --input, or run cardiqc curate again to drop them."
        )
    references = References(store, manifest) if members[0].references else None
    corrector, decisions = curated.corrector, standing(read_decisions(run.path))
    return Reread(run, store, refs, references, corrector.images.spacing, structures, corrector, decisions)


def _counted(members: list[Member], progress: Progress) -> Iterator[Member]:
    for done, member in enumerate(members, 1):
        yield member
        progress.count("Exporting stacks", done, len(members))


def _labels(structures: list[Structure]) -> list[Row]:
    return [{"value": one.value, "name": one.name, "source_value": one.source_value} for one in structures]


def _cautions(kind: str, members: list[Member], folds: int, folds_asked: int) -> list[str]:
    """What could make a model that is trained on the export, or its score, wrong without any sign."""
    if kind == "dicom-seg":
        return [IDENTIFIERS_NOTE]
    notes, stacks = [], [member.stack for member in members]
    if kind == "nnunet" and all("no_spacing" in stack["flags"] for stack in stacks):
        notes.append("No stack has a spacing, so nnU-Net will take all voxels for 1 mm cubes. Curate with --spacing.")
    if count := sum(not usable.any() for member in members for usable in member.usable.values()):
        notes.append(f"{count:,} phases have no kept slice, and are all ignore label. --where keep leaves them out.")
    if (count := sum(stack["format"] in ("nifti", "pictures") for stack in stacks)) > 1:
        notes.append(
            f"{count:,} NIfTI or picture stacks don't say whose they are: two of one person may lie in two folds."
        )
    if folds == 1:
        notes.append("There is one subject, so nothing is set aside for validation.")
    elif folds < folds_asked and kind == "nnunet":
        notes.append(f"There are {folds} subjects, so train only folds 0 to {folds - 1}: nnU-Net makes up any other.")
    return notes


def _of_the_folder(kind: str, out: Path) -> list[str]:
    notes = []
    if count := count_foreign(out):
        notes.append(f"{count:,} files in this folder aren't part of the export, and were left as they are.")
    if kind == "nnunet" and not re.fullmatch(r"Dataset\d{3}_.+", out.resolve().name):
        notes.append("nnU-Net finds this folder under a name such as $nnUNet_raw/Dataset501_Heart.")
    return notes
