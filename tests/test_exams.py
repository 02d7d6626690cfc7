"""The table of exams: visits, ages and sizes, from headers and from the table of patients. No model runs here."""

from datetime import date

import pandas as pd
import pytest

from cardiqc_ray.archive.patients.table import read_patients
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.rows import CineStack
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import LONG_AXIS, PhantomExam
from cardiqc_ray.run.folder import read_run
from cardiqc_ray.run.manifests import saved_manifest
from cardiqc_ray.storage.tables import table_of
from cardiqc_ray.study.exams import exam_table
from cardiqc_ray.study.flow import exam_flow
from tests.support import ROOT, inventory, noise, save_dicom, save_nifti, table

SPACING = Spacing(10, 1.5, 1.5)


@pytest.fixture
def visit(tmp_path):
    def save(patient="P7", number=1, slices=3, **attributes):
        exam, frames = PhantomExam(patient, number), noise(4, 40, 40, seed=number)
        images = (image for k in range(slices) for image in exam.slice(frames, k, SPACING, 1, **attributes))
        return save_dicom(tmp_path / f"input/{patient}/v{number}", images)

    return save


@pytest.fixture
def scanned(tmp_path):
    """Gives the exams with their identifiers, in order of path, and the notes."""

    def run(groups=None):
        if groups:
            (tmp_path / "groups.csv").write_text(groups)
        notes = scan(tmp_path / "input", tmp_path / "run", groups=groups and tmp_path / "groups.csv").notes
        both = table(tmp_path / "run", "exams").merge(pd.read_parquet(tmp_path / "run/private/exams"), on="exam_id")
        both.attrs["notes"] = " ".join(notes)
        return both.sort_values("path").astype(object).pipe(lambda rows: rows.where(rows.notna(), None))

    return run


def cells(exams, names):
    return exams[names.split()].to_numpy().tolist()


def test_visits_are_in_order_of_date_and_an_exam_with_no_cine_counts(visit, scanned, tmp_path):
    body = {"PatientBirthDate": "19600315", "PatientSex": "F"}
    visit(number=1, StudyDate="20210315", PatientSize=170, PatientWeight=0, AccessionNumber="A1", **body)
    visit(number=2, StudyDate="20200314", PatientSize=1.8, PatientWeight=80, **body)
    visit(number=3, slices=1, axes=LONG_AXIS, StudyDate="20200414", **body)
    exams = scanned()
    assert cells(exams, "visit days_since_first age_years sex height_m weight_kg bsa_m2 status n_stacks") == [
        [3, 366, 61, "F", 1.7, None, None, "pending", 1],
        [1, 0, 59, "F", 1.8, 80, 2, "pending", 1],
        [2, 31, 60, "F", None, None, None, "skipped", 0],
    ]
    assert cells(exams, "patient_id accession_number study_date")[0] == ["P7", "A1", date(2021, 3, 15)]
    assert exams.subject_id.nunique() == 1
    assert set(table(tmp_path / "run", "stacks").exam_id) == set(exams.exam_id[:2])


@pytest.mark.parametrize(
    ("attributes", "age"),
    [
        ({"PatientAge": "097Y"}, 90),
        ({"PatientAge": "006M"}, 0.5),
        ({"PatientAge": "045Y", "PatientBirthDate": "19000101"}, 45),
        ({"PatientAge": "000Y", "PatientBirthDate": "19000101"}, None),
        ({"PatientBirthDate": "20200101"}, None),
    ],
)
def test_an_age_is_right_or_unknown(visit, scanned, attributes, age):
    visit(**attributes)
    assert cells(scanned(), "age_years") == [[age]]


@pytest.mark.filterwarnings("ignore:Invalid value for VR DA")
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("20120000", ""), ("20200101", ""), [[None, None], [None, None]]),
        (("20200101", "1400"), ("20200101", "0900"), [[2, 0], [1, 0]]),
        (("20200101", "1400"), ("20200101", ""), [[None, 0], [None, 0]]),
    ],
)
def test_an_order_that_cant_be_known_is_not_guessed(visit, scanned, first, second, expected):
    for number, (day, time) in enumerate((first, second), 1):
        visit(number=number, StudyDate=day, StudyTime=time)
    assert cells(scanned(), "visit days_since_first") == expected


def test_an_exam_of_broken_files_has_failed(visit, scanned):
    for path in visit().iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert cells(scanned(), "status reason") == [["failed", "corrupt: the DICOM file's pixels are cut short"]]


@pytest.mark.parametrize(
    ("stated", "rate"),
    [({"HeartRate": 66}, 66), ({}, None), ({"NominalInterval": 400}, None), ({"HeartRate": 40}, None)],
)
def test_the_heart_rate_is_one_that_the_frames_allow(visit, scanned, stated, rate):
    visit(**stated)
    assert cells(scanned(), "heart_rate_bpm") == [[rate and pytest.approx(rate)]]


def test_the_table_makes_patients_and_visits_of_files_without_headers(tmp_path, scanned):
    for name in ("a/cine", "b/cine", "b/late", "c/cine"):
        save_nifti(tmp_path / f"input/{name}.nii", noise(3, 40, 40))
    text = "Folder;Patient ID;Scan date;Age;Gender;Height (cm);Weight (lb)\n"
    text += "a;007;25/03/2021;51;male;180;176,4\nb;007;01/03/2020;50;M;1,8 m;\nc;8;;;2;70 in;n/a\n"
    exams = scanned(text)
    assert cells(exams, "patient_id visit days_since_first age_years sex height_m n_stacks") == [
        ["007", 2, 389, 51, "M", 1.8, 1],
        ["007", 1, 0, 50, "M", 1.8, 2],
        ["8", 1, 0, None, None, 1.778, 1],
    ]
    assert exams.bsa_m2.iloc[0] == pytest.approx(2, abs=0.001)
    assert exams.subject_id.nunique() == table(tmp_path / "run", "stacks").subject_id.nunique() == 2
    assert "sex in 1 rows" in exams.attrs["notes"]
    assert cells(scanned(), "exam_id visit") == cells(exams, "exam_id visit")


def test_a_row_tells_only_of_its_own_visit(visit, scanned):
    visit(number=1, StudyDate="20150101", PatientWeight=70)
    visit(number=2, StudyDate="20200101")
    shown = "group sex age_years weight_kg"
    one_row = scanned("patient,group,sex,age,weight\nP7,HCM,F,40,99\n")
    assert cells(one_row, shown) == [["HCM", "F", None, 70], ["HCM", "F", None, None]]
    dated = scanned("patient,date,sex,age,weight\nP7,2015-01-01,F,40,99\nP7,2017-01-01,F,42,98\n")
    assert cells(dated, shown) == [[None, "F", 40, 99], [None, "F", None, None]]
    assert "2 exams take no age" in one_row.attrs["notes"]
    assert "1 exams take no age" in dated.attrs["notes"]


@pytest.mark.parametrize(
    ("first", "second", "visits"),
    [
        ({"PatientAge": "000Y"}, {"PatientAge": "000Y"}, [1, 2]),
        ({"PatientAge": "090Y"}, {"PatientAge": "090Y"}, [1, 2]),
        (*({"PatientSize": size, "PatientBirthDate": "19600315"} for size in (1.58, 1.85)), [1, 2]),
        ({"PatientSize": 1.58}, {"PatientSize": 1.85}, [1, 1]),
    ],
)
def test_a_capped_age_or_a_typo_doesnt_make_two_people_of_one(visit, scanned, first, second, visits):
    visit(number=1, StudyDate="20150101", **first)
    visit(number=2, StudyDate="20200101", **second)
    exams = scanned()
    assert exams.visit.tolist() == visits
    assert ("1 patient IDs" in exams.attrs["notes"]) == (visits == [1, 1])


def test_the_table_joins_other_files_to_a_patient_of_the_archive(visit, scanned, tmp_path):
    visit("0815", StudyDate="20180301")
    save_nifti(tmp_path / "input/site/scan.nii", noise(3, 40, 40))
    exams = scanned("folder,patient,date\nsite/scan,815,2021-03-25\n")
    assert (exams.visit.tolist(), exams.subject_id.nunique()) == ([1, 2], 1)


def test_a_folders_name_is_no_id_of_the_archive(visit, scanned, tmp_path):
    visit("0012")
    save_nifti(tmp_path / "input/12/scan.nii", noise(3, 40, 40))
    assert scanned("folder,group\n12,HCM\n0012,DCM\n").subject_id.nunique() == 2


def test_the_tables_patient_takes_the_place_of_a_placeholder(visit, scanned):
    for patient, number in (("S1", 1), ("S1", 2), ("S2", 1)):
        visit(patient, number, PatientID="Anonymous", PatientName="Anonymous", StudyDate=f"201{number}0301")
    exams = scanned("patient,group\nS1,HCM\nS2,DCM\n")
    assert cells(exams, "patient_id visit") == [["S1", 1], ["S1", 2], ["S2", 1]]


def test_files_whose_visits_are_unclear_are_counted(scanned, tmp_path):
    for name in ("first", "second"):
        save_nifti(tmp_path / f"input/815/{name}.nii", noise(4, 3, 40, 40))
    assert "2 exams have no visit number" in scanned("patient,group\n815,HCM\n").attrs["notes"]
    assert "1 exams have several cines" in scanned("patient,date\n815,2018-01-01\n").attrs["notes"]


def test_usual_headings_are_taken_and_others_counted(visit, scanned):
    visit()
    exams = scanned("Patient ID,Group,Age at MRI,Body height (cm),Body weight (lb),BNP\nP7,HCM,51,168,176.4,9\n")
    assert cells(exams, "group age_years height_m weight_kg") == [["HCM", 51, 1.68, pytest.approx(80, abs=0.1)]]
    assert "1 weren't recognised" in exams.attrs["notes"]


@pytest.mark.parametrize(
    ("texts", "days"),
    [
        (["3/4/2020", "4/4/2020"], [None, "2020-04-04"]),
        (["3/4/2020", "4/13/2020"], ["2020-03-04", "2020-04-13"]),
        (["03.04.2020", "43893"], ["2020-04-03", None]),
        (["2020-04-03 10:30:00", "2020-02-30"], ["2020-04-03", None]),
        (["3 Apr 2020", "25 OCT 2021 10:30"], ["2020-04-03", "2021-10-25"]),
        (["03-APR-2020", "03-Apr-20"], ["2020-04-03", None]),
    ],
)
def test_a_date_is_read_only_where_it_means_one_day(tmp_path, texts, days):
    (tmp_path / "t.csv").write_text("id,group,date\n" + "".join(f"p{k},A,{text}\n" for k, text in enumerate(texts)))
    assert [row.study_date for row in read_patients(tmp_path / "t.csv").rows] == days


def test_a_table_that_says_nothing_of_anyone_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("patient,age\np1,\n")
    with pytest.raises(UsageError, match="no row with a group"):
        read_patients(tmp_path / "t.csv")


def test_the_saved_manifest_is_the_one_that_was_scanned(visit, scanned, tmp_path):
    visit()
    save_nifti(tmp_path / "input/caf\udce9.nii", noise(3, 40, 40))
    (tmp_path / "input/empty.nii").touch()
    scanned()
    saved, fresh = saved_manifest(read_run(tmp_path / "run")), inventory(tmp_path / "input")
    assert (saved.stacks, saved.stamps) == (fresh.stacks, fresh.stamps)
    assert {"caf\udce9.nii"} < {ref.name for ref in saved.stacks}


@pytest.mark.parametrize("stored", ["verdicts-1", "run-2"])
def test_an_earlier_releases_run_still_knows_where_its_images_are(stored):
    run = read_run(ROOT / "tests/formats" / stored / "run")
    assert {*map(run.stack_id, saved_manifest(run).stacks)} >= run.recorded_ids() > set()


def test_the_best_cine_is_at_rest_and_not_rejected(tmp_path):
    stacks = [
        {"stack_id": "stress", "flags": ["stress"], "n_slices": 12},
        {"stack_id": "rejected", "review": "reject", "n_slices": 12},
        {"stack_id": "failed", "status": "failed", "n_slices": 12},
        {"stack_id": "short", "n_slices": 5},
        {"stack_id": "best", "n_slices": 10, "ef_percent": 61},
    ]
    rows = [{"exam_id": "e", "status": "ok", "flags": [], "ef_percent": 50, "subject_id": "p"} | row for row in stacks]
    visit = {"exam_id": "e", "subject_id": "p", "visit": 1, "days_since_first": 0}
    (exam,) = exam_table(tmp_path, [visit], table_of(rows, CineStack), CINE.merit, CINE.per_exam).to_pylist()
    assert (exam["stack_id"], exam["ef_percent"], exam["n_stacks"]) == ("best", 61, 5)


def test_the_flow_counts_each_exclusion_and_adds_up():
    def exam(subject, status="ok", reason=None, doubt=None, review=None):
        return locals() | {
            "subject_id": subject,
            "trusted": status == "ok" and not doubt,
            "exam_id": subject,
            "baseline": True,
        }

    exams = [exam("a"), exam("a", doubt="x. y"), exam("b", "skipped", "none"), exam("b", doubt="x")]
    exams += [exam("c", "failed", "corrupt"), exam("d", review="reject"), exam("e")]
    assert [tuple(row.values())[1:] for row in exam_flow(exams)] == [
        ("found", None, 7, 5),
        ("Nothing to measure", "none", 1, 0),
        ("Failed", "corrupt", 1, 1),
        ("measured", None, 5, 4),
        ("Rejected in review", "", 1, 1),
        ("Not trusted", "x", 2, 1),
        ("with trusted measures", None, 2, 2),
        ("in the baseline table", None, 2, 2),
    ]
