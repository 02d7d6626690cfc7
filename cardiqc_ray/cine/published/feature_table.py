"""Reads the tables that `fit-gate` takes: the five published features and a quality label, as CSV or Parquet."""

import csv
import re
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cardiqc_ray.cine.published.grid import FOLDS, Examples
from cardiqc_ray.cine.published.quality_scale import QUALITIES
from cardiqc_ray.core.errors import UsageError

_FEATURES = ("lv_confidence", "lv_area", "cavity_confidence", "cavity_area")
_AREA_SHARES = ("lv_area_share", "cavity_area_share")
_POSITION_COLUMNS = ("position", "slice_number")
_PATIENT_COLUMNS = ("patient", "patient_id", "subject_id", "stack_id")
_MOST_ROWS = 50_000


def read_examples(train: Path, test: Path) -> tuple[Examples, Examples]:
    """Read a table to search the grid on and one to test on, and check that they go together."""
    tables = read_features(train), read_features(test)
    _check_pair(*tables)
    return _examples(tables[0]), _examples(tables[1])


def _examples(table: pd.DataFrame) -> Examples:
    patients = table["patient"].to_numpy(str) if "patient" in table else None
    return Examples(table.iloc[:, :5].to_numpy(), table["quality"].to_numpy(str), patients)


def _check_pair(train: pd.DataFrame, test: pd.DataFrame) -> None:
    for in_train, in_test in zip(train.columns[:5], test.columns[:5], strict=True):
        if in_train != in_test:
            raise UsageError(f"TRAIN has {in_train} where TEST has {in_test}. Give both the same features.")
    if (train["quality"].value_counts() >= FOLDS).sum() < 2:
        raise UsageError(f"TRAIN needs at least {FOLDS} rows of each of two qualities, for {FOLDS} folds.")
    if "patient" in train and train["patient"].nunique() < 2:
        raise UsageError("TRAIN has one patient, and folds are cut by patient.")
    if "patient" in train and "patient" in test and (shared := {*train["patient"]} & {*test["patient"]}):
        raise UsageError(
            f"{len(shared)} patients, such as {min(shared)}, are in both TRAIN and TEST. Split by patient."
        )
    if train.iloc[:, :5].equals(test.iloc[:, :5]):
        raise UsageError("TRAIN and TEST hold the same rows. Test on other patients.")


def read_features(path: Path) -> pd.DataFrame:
    """Read and check one table. Its columns become the five features, `quality`, and `patient` if it names them."""
    table = _read(path).rename(columns=lambda name: "_".join(str(name).lower().split()))
    position = next((name for name in _POSITION_COLUMNS if name in table), None)
    patient = next((name for name in _PATIENT_COLUMNS if name in table), None)
    features = [position or " or ".join(_POSITION_COLUMNS), *_FEATURES]
    # Data with no spacing has no areas in mm².
    if {*_AREA_SHARES} <= {*table} and table.get("lv_area", pd.Series()).isna().any(axis=None):
        features[2::2] = _AREA_SHARES
    if missing := [name for name in (*features, "quality") if name not in table]:
        raise UsageError(f"{path} needs a header, and lacks: {', '.join(missing)}.")
    wanted = [*features, "quality", *filter(None, [patient])]
    if twice := [name for name in wanted if list(table).count(name) > 1]:
        raise UsageError(f"{path} has two columns named {twice[0]}.")
    text = table[wanted].astype("string").fillna("").apply(lambda cells: cells.str.strip())
    text = text[(text != "").any(axis=1)].rename(columns={patient: "patient"})
    if len(text) and _is_row_of_units(text.iloc[0][[*features, "quality"]]):
        text = text[1:]
    if not 0 < len(text) <= _MOST_ROWS:
        raise UsageError(f"{path} has {len(text):,} rows, and must have from 1 to {_MOST_ROWS:,}.")
    numbers = _numbers(text[features])
    checked = numbers.assign(**{name: text[name].astype(object) for name in text if name not in features})
    checked["quality"] = checked["quality"].str.lower()
    faults = {name: (~np.isfinite(numbers[name]), "a number") for name in features}
    faults["quality"] = ~checked["quality"].isin(QUALITIES), "low, medium or high"
    if patient:
        faults["patient"] = checked["patient"] == "", "a name or an ID"
    for name, (wrong, expected) in faults.items():
        if wrong.any():
            row = wrong.idxmax()
            raise UsageError(f'{path}, row {row + 1} below the header: {name} is "{text[name][row]}", not {expected}.')
    return checked


def _is_row_of_units(cells: pd.Series) -> bool:
    return not (cells.str.match(r"[-+.]?\d").any() or cells.str.lower().isin(QUALITIES).any())


def _numbers(text: pd.DataFrame) -> pd.DataFrame:
    """Parse the features. A comma parts thousands in a table with decimal points, and is otherwise the decimal mark."""
    text = text.apply(lambda cells: cells.str.normalize("NFKC"))
    has_points = text.apply(lambda cells: cells.str.contains(".", regex=False)).any(axis=None)
    comma, meaning = (r"^([1-9]\d{0,2}),(?=\d{3}(?:\.|$))", r"\1") if has_points else (",", ".")
    return text.replace(comma, meaning, regex=True).apply(pd.to_numeric, errors="coerce").astype(float)


def _read(path: Path) -> pd.DataFrame:
    try:
        if path.is_dir() or path.suffix.lower() == ".parquet":
            return pd.read_parquet(path).reset_index(drop=True)
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        # A title may stand above the header.
        start = next((number for number, line in enumerate(lines) if re.search("lv.confidence", line, re.I)), 0)
        # The header is read as a row, or pandas would rename a repeated name, and take surplus cells for an index.
        cells = pd.read_csv(
            StringIO("".join(lines[start:])),
            sep=None,
            engine="python",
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
