"""The baseline, ages over 89, and the table of --groups as hospitals keep it. No model runs here."""

import pandas as pd
import pytest

from cardiqc_ray.archive.patients.table import read_patients
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.rows import CineStack
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.phantom.dicom import LONG_AXIS
from cardiqc_ray.storage.tables import read_table, table_of
from cardiqc_ray.study.ages import with_all_intervals
from cardiqc_ray.study.exams import EXAMS_FILE, IDENTIFIERS_FILE, exam_table
from tests.support import assert_nothing_private_is_public, table
from tests.test_exams import cells, scanned, visit  # noqa: F401

# ruff: noqa: F811


def test_the_baseline_is_the_first_visit_with_a_cine(visit, scanned):
    visit(number=1, slices=1, axes=LONG_AXIS)
    visit(number=2)
    visit(number=3)
    visit("P8", slices=1, axes=LONG_AXIS)
    assert cells(scanned(), "visit baseline") == [[1, False], [2, True], [3, False], [1, False]]


@pytest.mark.parametrize(
    ("first", "numbers", "baseline"),
    [
        ({"status": "failed", "n_frames": None}, (1, 2), "a"),
        ({"status": "skipped"}, (1, 2), "b"),
        ({"n_frames": 1}, (1, 2), "b"),
        ({"flags": ["unusual_orientation"]}, (1, 2), "b"),
        ({}, (None, None), ""),
        ({"status": "skipped"}, (None, None), "b"),
    ],
)
def test_which_stack_makes_a_baseline(tmp_path, first, numbers, baseline):
    cine = {"status": "ok", "n_frames": 25, "flags": [], "subject_id": "p"}
    stacks = table_of([cine | {"exam_id": "a"} | first, cine | {"exam_id": "b"}], CineStack)
    visits = [
        {"exam_id": name, "subject_id": "p", "visit": number, "days_since_first": None}
        for name, number in zip("ab", numbers, strict=True)
    ]
    exams = exam_table(tmp_path, visits, stacks, CINE.merit, CINE.per_exam).to_pylist()
    assert "".join(exam["exam_id"] for exam in exams if exam["baseline"]) == baseline


@pytest.mark.parametrize(
    ("ages", "shared"),
    [
        (("088Y", "089Y", "093Y"), [0, 365, None]),
        (("088Y", "", ""), [0, 365, None]),
        (("", "089Y", ""), [0, 365, None]),
        (("092Y", "", ""), [0, None, None]),
        (("084Y", "085Y", "089Y"), [0, 365, 1826]),
        (("", "", ""), [0, 365, 1826]),
    ],
)
def test_no_shared_interval_gives_away_an_age_over_89(visit, scanned, tmp_path, ages, shared):
    for number, (year, age) in enumerate(zip((2015, 2016, 2020), ages, strict=True), 1):
        visit(number=number, StudyDate=f"{year}0101", PatientAge=age)
    assert scanned()["days_since_first"].tolist() == shared
    exams, identifiers = (
        read_table(tmp_path / "run" / EXAMS_FILE),
        read_table(tmp_path / "run/private" / IDENTIFIERS_FILE),
    )
    assert with_all_intervals(exams, identifiers)["days_since_first"].to_pylist() == [0, 365, 1826]
    assert (",1826," in (tmp_path / "run/report/exams.html").read_text().replace(" ", "")) == (1826 in shared)


def patients(folder, text):
    (folder / "t.csv").write_text(text)
    return read_patients(folder / "t.csv")


@pytest.mark.parametrize(
    "header",
    [
        "MRN,CMR date",
        "Medical Record Number,Date of MRI",
        "Hospital No.,Examination date",
        "subject_id,visit_date",
        "record_id,Scan date (yyyy-mm-dd)",
    ],
)
def test_usual_headings_for_the_id_and_the_date(tmp_path, header):
    (row,) = patients(tmp_path, f"{header}\n007,2021-03-25\n").rows
    assert (row.patient_id, row.study_date) == ("007", "2021-03-25")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,MRN,group\n1,007,A", [("1", None, "A")]),
        ("folder,record id,group\na,1,A", [(None, "a", "A")]),
        ("folder,MRN,group\na,007,pre\nb,007,post", [("007", "a", "pre"), ("007", "b", "post")]),
        ("patient,Diagnosis,age\n7,HCM,40\n7,HCM and AF,41\nTotal,,81", [("7", None, None)] * 2),
    ],
)
def test_further_headings_take_nothing_from_a_table_that_was_accepted(tmp_path, text, expected):
    assert [(row.patient_id, row.place, row.group) for row in patients(tmp_path, text).rows] == expected


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("id,date (dd/mm/yyyy)\n7,3/4/2020", "study_date", "2020-04-03"),
        ("id,date (MM/DD/YYYY)\n7,3/4/2020", "study_date", "2020-03-04"),
        ("id,date\n7,44280", "study_date", "2021-03-25"),
        ("id,height\n7,1.68E+00", "height", 1.68),
        ("id,height\n7,\uff11\uff0e\uff16\uff18", "height", 1.68),
        ("id,Weight in pounds\n7,200", "weight", 90.718),
    ],
)
def test_cells_as_spreadsheets_write_them(tmp_path, text, name, value):
    assert getattr(patients(tmp_path, text).rows[0], name) == value


def test_only_the_terminal_names_the_ignored_columns(visit, cardiqc, tmp_path):
    visit()
    (groups := tmp_path / "t.csv").write_text("MRN,Diagnosis,CMR date,Seen by Dr Who\nP7,HCM,2020-01-01,yes\n")
    status, shown = cardiqc("scan", tmp_path / "input", "--out", tmp_path / "run", "--groups", groups)
    assert status == 0
    assert "'Diagnosis', 'Seen by Dr Who'. To use one as the group, change its heading to \"group\"" in shown
    assert pd.isna(table(tmp_path / "run", "exams")["group"].item())
    assert_nothing_private_is_public(tmp_path / "run", [b"Diagnosis", b"Dr Who"])


def test_a_table_with_nothing_but_ignored_columns_says_how_to_use_one(tmp_path):
    with pytest.raises(UsageError, match=r"'Diagnosis'\. To use one as the group"):
        patients(tmp_path, "MRN,Diagnosis\n7,HCM\n")


@pytest.mark.parametrize(
    ("heading", "sizes", "used"),
    [
        ("weight", ["175,176", "160,141", "182,205"], False),
        ("weight", [",176", ",161", ",205"], False),
        ("weight", ["110,42", "125,55", "132,62"], False),
        ("weight", ["175,80", "160,141", "182,93"], True),
        ("weight", ["175,125", "160,105", "182,140"], True),
        ("weight (kg)", ["175,176", "160,141", "182,205"], True),
    ],
)
def test_weights_that_are_absurd_as_a_whole_are_not_used(visit, scanned, heading, sizes, used):
    for number in range(3):
        visit(f"P{number}", PatientSize=1.7)
    exams = scanned(f"patient,height,{heading}\n" + "".join(f"P{k},{size}\n" for k, size in enumerate(sizes)))
    assert exams["weight_kg"].tolist() == [float(size.split(",")[1]) if used else None for size in sizes]
    assert ("pounds" in exams.attrs["notes"]) != used
    assert cells(scanned(), "weight_kg") == cells(exams, "weight_kg")
