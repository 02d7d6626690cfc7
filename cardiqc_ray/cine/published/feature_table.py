"""A table of the five published features with a quality label, as CSV or Parquet."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cardiqc_ray.core.errors import UsageError

_FEATURES = ("lv_confidence", "lv_area", "cavity_confidence", "cavity_area")
_SHARES = ("lv_area_share", "cavity_area_share")
_PLACES = ("position", "slice_number")
_PATIENTS = ("patient", "patient_id", "subject_id", "stack_id")
_LABELS = ("low", "medium", "high")
_MOST_ROWS = 50_000


def read_features(path: Path) -> pd.DataFrame:
    """The five features, then `quality`, then `patient` where the table says who is who."""
    table = _read(path).rename(columns=lambda name: "_".join(str(name).lower().split()))
    place, patient = (next((name for name in names if name in table), None) for names in (_PLACES, _PATIENTS))
    features = [place or " or ".join(_PLACES), *_FEATURES]
    if {*_SHARES} <= {*table} and table.get("lv_area", pd.Series()).isna().any(axis=None):  # Data with no spacing.
        features[2::2] = _SHARES
    if missing := [name for name in (*features, "quality") if name not in table]:
        raise UsageError(f"{path} needs a header on its first line, and lacks: {', '.join(missing)}.")
    wanted = [*features, "quality", *filter(None, [patient])]
    if twice := [name for name in wanted if list(table).count(name) > 1]:
        raise UsageError(f"{path} has two columns named {twice[0]}.")
    text = table[wanted].astype("string").fillna("").apply(lambda cells: cells.str.strip())
    text = text[(text != "").any(axis=1)].rename(columns={patient: "patient"})
    if not 0 < len(text) <= _MOST_ROWS:
        raise UsageError(f"{path} has {len(text):,} rows, and must have from 1 to {_MOST_ROWS:,}.")
    numbers = text[features].apply(pd.to_numeric, errors="coerce").astype(float)
    checked = numbers.assign(**{name: text[name].astype(object) for name in text if name not in features})
    checked["quality"] = checked["quality"].str.lower()
    faults = {name: (~np.isfinite(numbers[name]), "a number") for name in features}
    faults["quality"] = ~checked["quality"].isin(_LABELS), "low, medium or high"
    if patient:
        faults["patient"] = checked["patient"] == "", "a name or an ID"
    for name, (wrong, expected) in faults.items():
        if wrong.any():
            row = wrong.idxmax()
            raise UsageError(f'{path}, row {row + 1} below the header: {name} is "{text[name][row]}", not {expected}.')
    return checked


def _read(path: Path) -> pd.DataFrame:
    try:
        if path.is_dir() or path.suffix.lower() == ".parquet":
            return pd.read_parquet(path).reset_index(drop=True)
        # The header is read as a row, or pandas would rename a repeated name, and take surplus cells for an index.
        cells = pd.read_csv(
            path,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            header=None,
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
        )
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f'{path} isn\'t UTF-8 text. Save it as "CSV UTF-8".') from error
    except (ValueError, csv.Error, pa.ArrowException) as error:
        raise UsageError(f"{path} isn't a table in CSV or Parquet: {str(error).strip()}") from error
    return cells[1:].set_axis(cells.iloc[0], axis=1).reset_index(drop=True)
