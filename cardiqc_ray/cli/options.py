"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from cardiqc_ray.core.errors import UsageError


def _lasting(out: str) -> str:
    """Refuse a folder for results that Ray would delete."""
    from cardiqc_ray.cluster.ray_private import is_in_working_dir
    from cardiqc_ray.storage.locations import locate

    if isinstance(place := locate(out), Path) and is_in_working_dir(place):
        raise UsageError(f"--out {out} lies in the job's temporary folder. Give an absolute path, or an s3:// address.")
    return out


Input = Annotated[
    str, typer.Argument(metavar="INPUT", help="A folder of DICOM, NIfTI or pictures, one file, or s3://BUCKET/FOLDER.")
]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="ACDC, M&Ms, nnU-Net, NIfTI, PNG, DICOM with SEG or contours, or a reviewed run."
    ),
]
Run = Annotated[
    str, typer.Option(metavar="RUN", callback=_lasting, help="The run's folder: new, empty, or a run to resume.")
]
Labels = Annotated[
    str | None,
    typer.Option(
        metavar="MAP",
        help="What the masks' values mean: acdc, mnms, lvnc or a YAML file. Contours, runs and data.sets need none.",
    ),
]
Bundle = Annotated[str | None, typer.Option(help="A bundle's folder. Without it, the starter bundle.")]
Config = Annotated[Path | None, typer.Option(help="A YAML file of settings.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join. Without it, the job runs on this machine.")]
Groups = Annotated[
    Path | None,
    typer.Option(metavar="TABLE", help="A CSV file: patient or folder, and group, date, age, sex, height or weight."),
]
KeyFile = Annotated[Path | None, typer.Option(help="A secret that makes the pseudonyms the same in every run.")]
Curated = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder.")]
Spacing = Annotated[
    str | None,
    typer.Option(metavar="X,Y,Z", help="Millimetres between columns, rows and slices, for inputs that carry none."),
]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Try the stacks that failed once more.")]
Scores = Annotated[str, typer.Option(metavar="DIR", callback=_lasting, help="Gets the scores.")]
NewBundle = Annotated[
    str, typer.Option(metavar="BUNDLE", callback=_lasting, help="The new bundle's folder, or one to go on training.")
]
MovedInput = Annotated[
    str | None, typer.Option("--input", metavar="INPUT", help="Where the archive is, if it has moved.")
]
RunKey = Annotated[Path | None, typer.Option(help="The key that the run was curated with, if any.")]
