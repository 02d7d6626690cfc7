"""From what each file is to the stacks that they make."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import cast

from cardiqc_ray.archive.dicom.exams import assemble_dicom
from cardiqc_ray.archive.dicom.selection import SelectStacks, cine_stacks
from cardiqc_ray.archive.survey import Archive, Finding, Picture, is_info, is_nifti, is_picture
from cardiqc_ray.archive.volumes import acdc
from cardiqc_ray.archive.volumes.converted import assemble_converted
from cardiqc_ray.archive.volumes.itk_formats import format_of
from cardiqc_ray.archive.volumes.nifti import NiftiHeader
from cardiqc_ray.archive.volumes.phase_pairs import pair_phases
from cardiqc_ray.archive.volumes.sidecars import SIDECAR, Sidecar
from cardiqc_ray.core.errors import BadInput, InputError
from cardiqc_ray.core.limits import MAX_SLICES
from cardiqc_ray.core.manifest import Failure, Manifest, Source, StackRef, Status
from cardiqc_ray.core.types import Phase, Row
from cardiqc_ray.labelled.names import parse_name
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import Store
from cardiqc_ray.storage.walk import natural

Findings = dict[Source, Finding]


def take_inventory(
    root: Location,
    leave_out: Location | None,
    survey: Callable[[Sequence[Source]], Iterable[Findings]],
    select: SelectStacks = cine_stacks,
) -> Manifest:
    """All in memory. `survey` examines sources, in whatever order and on whatever machines it likes."""
    stamps, unlisted = dict[Source, str](), dict[Source, Failure]()
    for source, stamp in Store(root).files(leave_out):
        if isinstance(stamp, Failure):
            unlisted[source] = stamp
        else:
            stamps[source] = stamp
    findings = _gather(survey(list(stamps)))
    members = {k: stamp for one in findings.values() if isinstance(one, Archive) for k, stamp in one.members.items()}
    findings = dict(sorted((findings | _gather(survey(list(members)))).items()))
    images = [image for found in findings.values() if isinstance(found, list) for image in found]
    others = {source: finding for source, finding in findings.items() if bears_on_folder(source, finding)}
    manifest = assemble_folders(root, others, {folder_of(image.source) for image in images}, select)
    assemble_dicom(images, manifest, select)
    own = {source: fate for source, finding in findings.items() if (fate := own_fate(finding))}
    used = {source for ref in manifest.stacks for source in ref.sources}
    left_out = {source: fate for source, fate in (unlisted | own | manifest.left_out).items() if source not in used}
    return replace(manifest, left_out=left_out, stamps=stamps | members)


def own_fate(finding: Finding) -> Failure | None:
    """Why such a file is left out, unless a stack uses it."""
    if isinstance(finding, Archive):
        return Failure(Status.SKIPPED, "a zip or tar file with no short-axis stack in it")
    if isinstance(finding, Sidecar):
        return Failure(Status.SKIPPED, SIDECAR)
    return finding if isinstance(finding, Failure) else None


def bears_on_folder(source: Source, finding: Finding) -> bool:
    """Whether `assemble_folders` needs it."""
    if isinstance(finding, Failure):
        return finding.status == Status.FAILED and (is_nifti(source) or is_picture(source) or is_info(source))
    return not isinstance(finding, list | Archive)


def folder_of(source: Source) -> PurePosixPath:
    return _folder(source.name[: source.name.rfind("/") + 1])


_folder = functools.lru_cache(1024)(PurePosixPath)


def assemble_folders(
    root: Location, findings: Findings, with_dicom: Container[PurePosixPath], select: SelectStacks
) -> Manifest:
    """The stacks of all formats but DICOM. `with_dicom` are the folders that hold DICOM images too."""
    manifest, folders = Manifest(), defaultdict[PurePosixPath, Findings](dict)
    for source in sorted(findings):
        folders[folder_of(source)][source] = finding = findings[source]
        if fate := own_fate(finding):
            manifest.left_out[source] = fate
    whole_files = list[StackRef]()
    for folder, found in folders.items():
        named = folder if folder.name else PurePosixPath((root if root.is_dir() else root.parent).resolve().name)
        whole_files += _nifti_stacks(named, found, manifest, select)
        whole_files += _picture_stacks(named, found, folder in with_dicom, manifest)
    manifest.stacks += pair_phases(whole_files, _headers(findings))
    return manifest


def _gather(parts: Iterable[Findings]) -> Findings:
    return {source: finding for part in parts for source, finding in part.items()}


def _failure(finding: Finding) -> Failure | None:
    return finding if isinstance(finding, Failure) and finding.status == Status.FAILED else None


def _headers(findings: Findings) -> dict[Source, NiftiHeader]:
    return {source: finding for source, finding in findings.items() if isinstance(finding, NiftiHeader)}


def _facts(header: Finding) -> Row:
    if not isinstance(header, NiftiHeader):
        return {}
    spacing = header.grid.spacing
    return {"n_frames": header.shape[0], "n_slices": header.shape[1], "slice_spacing_mm": spacing and spacing.slice}


def _nifti_stacks(folder: PurePosixPath, found: Findings, manifest: Manifest, select: SelectStacks) -> list[StackRef]:
    """An ACDC patient is one stack, as are the parts of a cine. Any other image is its own, even if corrupt."""
    images = [s for s, f in found.items() if is_nifti(s) and (isinstance(f, NiftiHeader) or _failure(f))]
    info = next((s for s, f in found.items() if is_info(s) and (isinstance(f, acdc.Info) or _failure(f))), None)
    stacks = []
    if info:
        own = [source for source in images if acdc.frame_of(source.name) is not None or acdc.is_cine(source.name)]
        images = [source for source in images if source not in own]
        stacks.append(_acdc_patient(folder, info, own, found))
        for source in own:
            manifest.left_out.setdefault(source, Failure(Status.SKIPPED, "ED and ES are read from other files"))
    headers = _headers({source: found[source] for source in images})
    sidecars = {source.name[: -len(".json")]: one for source, one in found.items() if isinstance(one, Sidecar)}
    parts = assemble_converted(headers, sidecars, manifest, select)
    for source in images:
        name, failure = source.name, _failure(found[source])
        if source in parts or (info and failure):  # Most likely a damaged mask: its row in `files` says enough.
            continue
        subject, kind = str(folder if info else PurePosixPath(name)), format_of(name) or "nifti"
        ref = StackRef(kind, name, subject, (source,), (name,), facts=_facts(found[source]), refusal=failure)
        if header := headers.get(source):
            ref = replace(ref, sources=(source, header.data) if header.data else (source,), revised=header.sheared)
        stacks.append(ref)
    return stacks


def _acdc_patient(folder: PurePosixPath, source: Source, images: list[Source], found: Findings) -> StackRef:
    info, name = found[source], str(folder)
    cines = [one for one in _headers({one: found[one] for one in images}) if acdc.is_cine(one.name)]
    try:
        if not isinstance(info, acdc.Info):
            raise BadInput(cast(Failure, info).reason)
        images = acdc.choose_images(info, images)
    except InputError as error:
        return StackRef("acdc", name, name, (*images, source), (name,), refusal=error.refusal)
    facts = _facts(found[images[0]]) | {
        "n_frames": 2,
        "group": info.group,
        "height": info.height,
        "weight": info.weight,
    }
    failure = next(filter(None, (_failure(found[image]) for image in images)), None)
    ref = StackRef("acdc", name, name, (*images, source), (name,), facts=facts, ed_es=info.ed_es, refusal=failure)
    ref = replace(ref, cine=cines[0]) if len(cines) == 1 else ref
    return replace(
        ref, revised=any(header.sheared for header in _headers({one: found[one] for one in images}).values())
    )


def _picture_stacks(folder: PurePosixPath, found: Findings, with_dicom: bool, manifest: Manifest) -> list[StackRef]:
    """A folder's pictures of one file type are a stack, and so is a TIFF of several pages."""
    stacks, kinds = [], defaultdict[str, list[Source]](list)
    for source, finding in found.items():
        path = PurePosixPath(source.name)
        if isinstance(finding, Picture) and finding.pages > 1:
            facts = {"n_frames": 1, "n_slices": finding.pages}
            stacks.append(StackRef("pictures", source.name, source.name, (source,), (source.name,), facts=facts))
        elif is_picture(source) and (isinstance(finding, Picture) or _failure(finding)):
            kinds[path.suffix.lower().replace("jpeg", "jpg").replace("tiff", "tif")].append(source)
    beside_scans = with_dicom or any(isinstance(finding, NiftiHeader) for finding in found.values())
    most = max(map(len, kinds.values()), default=0)
    # Folders named ED and ES hold the two phases of one person.
    subject = str(folder.parent if folder.name.upper() in ("ED", "ES") else folder)
    for kind, sources in kinds.items():
        if len(sources) < 3 and (beside_scans or most >= 3):
            for source in sources:
                manifest.left_out.setdefault(source, Failure(Status.SKIPPED, "a stray picture beside other images"))
            continue
        sources.sort(key=lambda source: natural(PurePosixPath(source.name).stem))
        for name, own in _by_phase(folder, sources).items():
            facts, refusal = {"n_frames": 1, "n_slices": len(own)}, _picture_refusal([found[one] for one in own])
            stacks.append(StackRef("pictures", f"{name}/*{kind}", subject, own, (name,), facts=facts, refusal=refusal))
    return stacks


def _by_phase(folder: PurePosixPath, sources: list[Source]) -> dict[str, tuple[Source, ...]]:
    """Pictures whose own names give both phases count as two folders."""
    phases = {source: parse_name(PurePosixPath(source.name).name).phase for source in sources}
    if set(phases.values()) != {Phase.ED, Phase.ES}:
        return {str(folder): tuple(sources)}
    return {f"{folder}/{phase}": tuple(s for s in sources if phases[s] == phase) for phase in (Phase.ED, Phase.ES)}


def _picture_refusal(findings: list[Finding]) -> Failure | None:
    """One unreadable slice fails its stack: without it, every later slice would have the wrong index."""
    for index, finding in enumerate(findings):
        if failure := _failure(finding):
            return Failure(Status.FAILED, f"picture {index + 1} of {len(findings)}: {failure.reason}")
    if len(findings) > MAX_SLICES:
        return Failure(Status.FAILED, f"too large: {len(findings):,} slices, and the limit is {MAX_SLICES}")
    return None
