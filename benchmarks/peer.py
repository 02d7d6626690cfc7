"""cardiqc beside myopari, for time and accuracy: python -m benchmarks.peer DATA PEER [--rounds N] [--times-only]

DATA holds children/ as in configs/starter.yaml, and Sunnybrook's studies in sunnybrook/dicom and sunnybrook/contours.
Patients that the starter trained on are left out. PEER is a folder made by:

    pip install --no-deps --target PEER myopari==0.1.6 onnxruntime scikit-image lazy_loader imageio tifffile

Whole commands are timed in turn, and each may use every core. myopari reads no folder of DICOM files as a cine, so it
gets NIfTI files, whose making isn't timed. Both are scored in the experts' frames, on the slices that they outlined.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import nibabel
import numpy as np
import pandas as pd

from benchmarks.study import voxels_of
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.cine.bundle import STARTER
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array
from cardiqc_ray.labelled.dicom_references import DicomReferences
from cardiqc_ray.labelled.label_maps import CONTOURS, read_label_mapping
from cardiqc_ray.labelled.sunnybrook import challenge_name
from cardiqc_ray.methods.shapes import dice
from cardiqc_ray.storage.store import Store

_PEER_LABELS = {"lv": 3, "rv": 1}


class Outline(NamedTuple):
    """An expert's `cavity` (column, row, slice) in one `frame` of the image in `folder`."""

    patient: str
    ventricle: str
    phase: str
    folder: str
    frame: int | None
    cavity: Array

    @property
    def slices(self) -> Array:
        """The indices of the slices that have an outline."""
        return np.flatnonzero(self.cavity.any((0, 1)))


def prepare_children(patients: Sequence[Path], images: Path) -> Iterator[Outline]:
    """Copy each of the children's stacks into a folder of its own, and yield its outline."""
    for number, (patient, ventricle, phase) in enumerate(
        (patient, ventricle, phase) for patient in patients for ventricle in ("lv", "rv") for phase in ("ED", "ES")
    ):
        (folder := images / f"case{number:03}").mkdir(parents=True)
        shutil.copy(patient / f"{ventricle}_{phase}.nii.gz", folder / "image.nii.gz")
        cavity = voxels_of(patient / f"{ventricle}_{phase}_gt.nii.gz") > 0
        yield Outline(patient.name, ventricle, phase, folder.name, None, cavity)


def prepare_sunnybrook(data: Path, trained: Collection[str], dicom: Path, images: Path) -> Iterator[Outline]:
    """Copy each study that wasn't `trained` on, as DICOM and as NIfTI, and yield its cavity's outlines."""
    (both := dicom.with_name("contoured")).mkdir()
    for name in ("dicom", "contours"):
        (both / name).symlink_to((data / name).absolute())
    manifest, mapping = take_inventory(both), read_label_mapping(CONTOURS)
    references, seen = DicomReferences(Store(both), manifest, mapping), set(map(challenge_name, trained))
    for ref in manifest.stacks:
        patient = Path(ref.sources[0].path).parts[1]
        if challenge_name(patient) in seen - {None}:
            print(f"Left out, since the starter trained on it: {patient}")
            continue
        stack, drawn = read_stack(Store(both), ref)[0], {}
        assert stack.grid.spacing
        shutil.copytree(data / "dicom" / patient, dicom / patient)
        (images / patient).mkdir(parents=True)
        affine = np.diag([*stack.grid.spacing[::-1], 1])
        nibabel.save(nibabel.Nifti1Image(stack.pixels.T, affine), images / patient / "image.nii.gz")
        for frame in range(len(stack.pixels)):
            with suppress(NotOurs):
                if not (reference := references.read(ref, frame)).frames_apart:
                    drawn[frame] = mapping.translate(reference.values).values.T == Label.CAVITY
        larger_first = sorted(drawn, key=lambda frame: -drawn[frame].sum())
        for phase, frame in zip(("ED", "ES"), larger_first, strict=True):
            yield Outline(patient, "lv", phase, patient, frame, drawn[frame])


def time_in_turn(commands: Mapping[str, Sequence[str | Path]], peer: Path, outs: Path, rounds: int) -> None:
    """Run each command with its folder in `outs` as the last argument, and print its times."""
    seconds, cpu_seconds = defaultdict(list), defaultdict(list)
    outs.mkdir()
    for name in list(commands) * rounds:
        shutil.rmtree(outs / name, ignore_errors=True)
        environment = os.environ | ({"PYTHONPATH": str(peer)} if name == "myopari" else {})
        started, spent = time.monotonic(), sum(os.times()[2:4])
        done = subprocess.run([sys.executable, *commands[name], outs / name], env=environment, capture_output=True)
        seconds[name].append(time.monotonic() - started)
        cpu_seconds[name].append(sum(os.times()[2:4]) - spent)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stdout.decode()}{done.stderr.decode()}")
    for name, times in seconds.items():
        each = ", ".join(f"{one:.1f}" for one in times)
        median, cpu = statistics.median(times), statistics.median(cpu_seconds[name])
        print(f"  {name}: {median:.1f} s ({each}) and {cpu:.1f} CPU-s", flush=True)


def stacks_by_folder(run: Path) -> pd.DataFrame:
    files = pd.read_parquet(run / "private/files").dropna(subset="stack_id").drop_duplicates("stack_id")
    stacks = files[["path", "stack_id"]].merge(pd.read_parquet(run / "tables/stacks"))
    return stacks.set_index(stacks["path"].str.partition("/")[0])


def our_cavity(run: Path, outline: Outline) -> Array:
    """Return cardiqc's cavity, with its trabeculae. A stack that has no mask counts as empty."""
    stack_id = stacks_by_folder(run).loc[outline.folder, "stack_id"]
    name = f"{stack_id}_{'single' if outline.frame is None else '4d'}{'_rv' * (outline.ventricle == 'rv')}.nii.gz"
    if not (path := run / "masks" / name).exists():
        print(f"  cardiqc has no mask for {outline.patient} {outline.ventricle} {outline.phase}")
        return np.zeros_like(outline.cavity)
    cavity = voxels_of(path) >= (1 if outline.ventricle == "rv" else Label.CAVITY)
    return cavity if outline.frame is None else cavity[..., outline.frame]


def peer_cavity(out: Path, outline: Outline) -> Array:
    cavity = voxels_of(out / f"{outline.folder}.nii.gz") == _PEER_LABELS[outline.ventricle]
    return cavity if outline.frame is None else cavity[..., outline.frame]


def print_scores(outlines: Sequence[Outline], run: Path, peer_out: Path) -> None:
    """Print each patient's Dice and error of EF, in points, and their means. No cavity at ED counts as an EF of 0."""
    rows = []
    for tool, cavity_of in (("cardiqc", partial(our_cavity, run)), ("myopari", partial(peer_cavity, peer_out))):
        for outline in outlines:
            found, drawn = cavity_of(outline)[..., outline.slices], outline.cavity[..., outline.slices]
            names = outline.ventricle, tool, outline.patient, outline.phase
            rows.append((*names, dice(found, drawn), found.sum(), drawn.sum()))
    keys = ["ventricle", "tool", "patient"]
    table = pd.DataFrame(rows, columns=[*keys, "phase", "dice", "found", "drawn"]).pivot(index=keys, columns="phase")
    found_ef, drawn_ef = (
        (100 - 100 * table[k, "ES"] / table[k, "ED"]).replace(-np.inf, 0).fillna(0) for k in ("found", "drawn")
    )
    scores = table["dice"].add_prefix("dice_").assign(experts_ef=drawn_ef, ef_error=found_ef - drawn_ef)
    print(scores.round(3).to_string())
    scores = scores.assign(ef_error=scores["ef_error"].abs()).drop(columns="experts_ef")
    print(scores.groupby(keys[:2]).agg(["mean", "median"]).round(3).to_string())


def print_own_efs(outs: Path, patients: Collection[str]) -> None:
    """Print the EF of each tool's own frames and whole masks. myopari's report takes the largest and least cavity."""
    ours = stacks_by_folder(outs / "cardiqc")["ef_percent"]
    for patient in sorted(patients):
        sizes = (voxels_of(outs / "myopari" / f"{patient}.nii.gz") == _PEER_LABELS["lv"]).sum((0, 1, 2))
        theirs = 100 - 100 * sizes.min() / sizes.max()
        print(f"  {patient}, unaided EF: cardiqc {ours[patient]:.1f}, myopari {theirs:.1f}")


def main(data: Path, peer: Path, rounds: int, times_only: bool) -> None:
    trained = {patient for fold in json.loads((STARTER / "split.json").read_text())["folds"] for patient in fold}
    children = sorted(filter(Path.is_dir, (data / "children").iterdir()))
    unseen = [child for child in children if f"children/{child.name}" not in trained]
    curate, myopari = ["-m", "cardiqc_ray", "curate"], Path(__file__).with_name("peer_command.py")
    with TemporaryDirectory(prefix="cardiqc-peer-") as folder:
        scratch, peer = Path(folder), peer.absolute()

        print(f"{len(unseen)} children. The starter trained on {len(children) - len(unseen)} others.")
        outlines, outs = list(prepare_children(unseen, stills := scratch / "children")), scratch / "of-children"
        time_in_turn({"cardiqc": [*curate, stills, "--out"], "myopari": [myopari, stills]}, peer, outs, rounds)
        if not times_only:
            print_scores(outlines, outs / "cardiqc", outs / "myopari")

        dicom, cines, outs = scratch / "dicom", scratch / "cines", scratch / "of-sunnybrook"
        outlines = list(prepare_sunnybrook(data / "sunnybrook", trained, dicom, cines))
        print(f"{len(patients := {outline.patient for outline in outlines})} Sunnybrook cines, none trained on.")
        every_frame = "cardiqc --all-frames"
        commands: dict[str, Sequence[str | Path]] = {
            "cardiqc": [*curate, dicom, "--out"],
            "myopari": [myopari, cines],
            every_frame: [*curate, dicom, "--all-frames", "--out"],
        }
        time_in_turn(commands, peer, outs, rounds)
        if not times_only:
            print_scores(outlines, outs / every_frame, outs / "myopari")
            print_own_efs(outs, patients)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--times-only", action="store_true")
    main(**vars(parser.parse_args()))
