"""The table of `fit-gate` as spreadsheets save it."""

import pytest

from cardiqc_ray.cine.published.feature_table import read_features

HEADER = "slice_number;lv_confidence;lv_area;cavity_confidence;cavity_area;quality\n"


@pytest.mark.parametrize(
    "text",
    [
        f"Features, 2024\n\n{HEADER}2;0.5;23112;0.125;50;low\n",
        f"sep=;\n{HEADER}-;share;mm2;share;mm2;-\n2;0.5;23112;0.125;50;low\n",
        f"{HEADER}2;0,5;23112;0,125;50;low\n",
        f"{HEADER}2;0.5;23,112;0.125;50;low\n",
    ],
)
def test_titles_units_and_commas_change_no_feature(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert read_features(tmp_path / "t.csv").to_numpy().tolist() == [[2, 0.5, 23112, 0.125, 50, "low"]]
