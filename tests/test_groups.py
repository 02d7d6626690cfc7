"""Whose stack it is: which row of a table of groups is about which stack."""

import json

import pytest

from cardiqc_ray.archive.patients.aliases import Aliases, match_rows
from cardiqc_ray.archive.patients.groups import read_groups
from cardiqc_ray.archive.patients.table import entries_of_exams, read_patients
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import ExamRef
from cardiqc_ray.run.folder import RunFolder
from tests.support import noise, save_nifti, table


def at(*paths):
    return [Aliases(path, "", (path,)) for path in paths]


def with_ids(**paths):
    return [Aliases(name, name[1:], (path,)) for name, path in paths.items()]


@pytest.mark.parametrize(
    ("stacks", "rows", "groups"),
    [
        (at("a/p1/x.nii.gz", "a/p2.nii", "b/p3"), {"p1": "A", "p2": "B"}, ["A", "B", None]),
        (at("1/2", "2/1"), {"./1": "A", "2/1": "B"}, ["A", "B"]),
        (at("site/p1", "site/p2"), {"site": "A", "site/p2": "B"}, ["A", "B"]),
        (at("visit1/smith", "visit2/smith"), {"smith": "A"}, ["A", "A"]),
        (at("7/a.nii", "7/b.nii", "8/8.nii"), {"7": "A", "8": "B"}, ["A", "A", "B"]),
        (with_ids(_1="1/2", _2="2/1"), {"1": "A", "2": "B"}, ["A", "B"]),
        (with_ids(_004711="x"), {"4711": "A"}, ["A"]),
        (at("004711/x.nii", "12/x.nii"), {"4711": "A", "012": "B"}, ["A", "B"]),
        (with_ids(_004711="x", _4711="y"), {"4711": "A"}, [None, "A"]),
        (with_ids(_900001="12", _77="13"), {"12": "A", "77": "B"}, [None, "B"]),
        (with_ids(_900001="12", _77="13"), {"12": "A", "13": "B"}, ["A", "B"]),
    ],
)
def test_a_row_is_found_by_path_id_or_name(stacks, rows, groups):
    assert match_rows(stacks, rows) == groups


@pytest.mark.parametrize(
    ("stacks", "rows", "named"),
    [
        (at("1/2", "2/1"), {"1": "A", "2": "B"}, '"1" and "2" both fit 1/2'),
        (at("12/3", "3/5"), {"3": "A"}, '"3" fits both 12/3 and 3'),
        (at("001/2", "002/2"), {"1": "A", "2": "B"}, '"1" and "2"'),
        (with_ids(_3="x/5", _12="y/3"), {"3": "A"}, "the ID 3 and y/3"),
        (with_ids(_04711="x", _004711="y"), {"4711": "A"}, "the ID 04711 and the ID 004711"),
    ],
)
def test_an_ambiguous_row_is_refused_by_name(stacks, rows, named):
    with pytest.raises(UsageError, match=named):
        match_rows(stacks, rows)


@pytest.mark.parametrize("header", ["Patient #,Patient ID,Group", "Patient,Patient ID,Group", "Patient #,ID,Group"])
def test_the_column_of_ids_is_taken_over_a_running_number(tmp_path, header):
    (tmp_path / "groups.csv").write_text(f"{header}\n1,4711,HCM\n")
    assert read_groups(tmp_path / "groups.csv") == {"4711": "HCM"}


def test_a_run_doesnt_keep_a_table_that_it_refused(tmp_path):
    for path in ("1/2", "2/1"):
        save_nifti(tmp_path / f"input/{path}/sa.nii", noise(3, 32, 32))
    (groups := tmp_path / "groups.csv").write_text("patient,group\n1,HCM\n2,DCM\n")
    with pytest.raises(UsageError, match="ambiguous"):
        scan(tmp_path / "input", tmp_path / "run", groups=groups)
    scan(tmp_path / "input", tmp_path / "run")
    groups.write_text("patient,group\n./1,HCM\n./2,DCM\n")
    scan(tmp_path / "input", tmp_path / "run", groups=groups)
    joined = table(tmp_path / "run", "files").merge(table(tmp_path / "run", "stacks"), on="stack_id")
    assert dict(zip(joined["path"], joined["group"], strict=True)) == {"1/2/sa.nii": "HCM", "2/1/sa.nii": "DCM"}


def test_one_patients_folder_is_not_anothers_id():
    stacks = [Aliases("a", "2", ("1/cine",)), Aliases("b", "1", ("2/cine",)), Aliases("c", "3", ("smith/cine",))]
    table = {"1": "DCM", "2": "HCM", "3": "NOR"}
    assert match_rows(stacks, table, of_places=True) == ["DCM", "HCM", "NOR"]
    assert match_rows(stacks, table) == ["HCM", "DCM", "NOR"]


def test_a_patients_other_exam_is_found_by_the_id_that_names_their_folder():
    stacks = [Aliases("a", "4711", ("4711/cine",)), Aliases("a", "4711", ("followup/cine",))]
    assert match_rows(stacks, {"4711": "HCM"}, of_places=True) == ["HCM", "HCM"]


def test_the_groups_that_a_run_of_the_last_release_stored_go_by_id_first(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/groups.json").write_text('{"1": "DCM", "2": "HCM"}')
    exams = [ExamRef("a", "a", ("1/cine",), "2", {}), ExamRef("b", "b", ("2/cine",), "1", {})]
    stated = entries_of_exams(exams, RunFolder(tmp_path, b"").remembered_patients())
    assert [stated[name].group for name in "ab"] == ["HCM", "DCM"]


def test_a_table_is_stored_as_release_0_3_0_stored_it(tmp_path):
    (tmp_path / "t.csv").write_text("id,group,sex,height (in),ward\n7,HCM,x,70,A\n8,DCM,f,,B\n")
    patients, run = read_patients(tmp_path / "t.csv"), RunFolder(tmp_path, b"")
    run.remember_patients(patients)
    assert json.loads((tmp_path / "private/groups.json").read_text()) == [
        {"line": 2, "unread": ["sex"], "patient_id": "7", "group": "HCM", "height": 1.778, "unknown_columns": 1},
        {"line": 3, "unread": [], "patient_id": "8", "group": "DCM", "sex": "F"},
    ]
    assert run.remembered_patients() == patients
