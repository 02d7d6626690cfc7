import pytest

from cardiqc_ray.archive.patients.groups import read_groups
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.storage.settings import read_config, read_spacing
from tests.support import ROOT


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_load(path):
    assert read_config(path) != Config()


def test_a_config_keeps_the_defaults_that_it_doesnt_name(saved):
    config = read_config(saved(b"\xef\xbb\xbfdetector:\r\n  schedule: {rate: 1e-2}\r\n"))
    assert (config.detector.schedule.rate, config.detector.schedule.batch) == (0.01, 16)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("curate: {max_rsk: 0.2}", "curate.max_rsk: no such setting"),
        ("curate: {max_risk: 20}", "curate.max_risk"),
        ("curate: {max_risk: .nan}", "curate.max_risk"),
        ("curate: {max_risk: no}", "curate.max_risk takes a number"),
        ("curate: {spacing: [1, yes, 10]}", "curate.spacing takes a number"),
        ("seed: 1:30", "seed"),
        ("seed: 1\nseed: 2", '"seed" is given twice'),
        ("crop: {size: 90}", "multiple of 16"),
        ("- a list", "name: value"),
        ("a: [", "valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "valid YAML"),
    ],
)
def test_a_wrong_config_is_named(saved, text, named):
    with pytest.raises(UsageError, match=named):
        read_config(saved(text))


def test_a_number_with_a_leading_zero_is_decimal(saved):
    assert read_config(saved("seed: 010")).seed == 10


def test_spacing():
    assert read_spacing("1.25,1.5,10") == (1.25, 1.5, 10)
    for wrong in ("1,5,1,5,10", "1.5,10", "1,1,0", "a,b,c", "1,1,inf"):
        with pytest.raises(UsageError, match="three sizes"):
            read_spacing(wrong)


def test_label_maps(saved):
    mapping = read_label_mapping(str(saved("10: Myocardium\n'20': cavity\n30: background")))
    assert mapping.meanings == {10: Label.COMPACT, 20: Label.CAVITY, 30: Label.BACKGROUND}
    for wrong, named in (("1: trabeculae", "myocardium"), ("1: wall", "wall"), ("cavity: 1", "whole number")):
        with pytest.raises(UsageError, match=named):
            read_label_mapping(str(saved(wrong)))
    with pytest.raises(UsageError, match="acdc, mnms, lvnc"):
        read_label_mapping("adcd")


@pytest.mark.parametrize(
    "text",
    [
        'patient,group\n007,NA\np2,"=a, b"\n',
        "\ufeffCohort 2020\r\n\r\nGroup;age;Patient ID\r\nNA;40;007\r\n;;\r\n=a, b ;50; p2\r\n",
        "folder\tgroup\n007\tNA\np2/\t=a, b\np3\t\n",
    ],
)
def test_groups_as_spreadsheets_save_them_stay_text(saved, text):
    assert read_groups(saved(text)) == {"007": "NA", "p2": "=a, b"}


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("p1,DCM\n", "header"),
        ("patient,group\np1,DCM\np1,HCM", "line 3"),
        ("patient,group\np1,DCM, mild", "more cells"),
        ("patient,group\np1,café".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_wrong_table_of_groups_is_named(saved, content, named):
    with pytest.raises(UsageError, match=named):
        read_groups(saved(content))
