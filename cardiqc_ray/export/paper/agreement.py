"""The sentences on a run's calibration to a lab's own values, and on its second reading."""

from cardiqc_ray.export.paper.prose import listing
from cardiqc_ray.export.paper.study import Study
from cardiqc_ray.report.pages import counted, number
from cardiqc_ray.study.agreement import FEWEST_PAIRS
from cardiqc_ray.study.agreement_rows import read_twice
from cardiqc_ray.study.calibration.measures import Measure
from cardiqc_ray.study.calibration.pairs import Pairs
from cardiqc_ray.study.readings import MODEL, SECOND

_STATISTICS = (
    "Agreement was assessed by the bias and 95% limits of agreement (Bland and Altman 1986), and by the intraclass "
    "correlation for absolute agreement of single measures in a two-way model (McGraw and Wong 1996)."
)
_NO_PAIRS = "none of these exams had a first reading, so it was compared only with the software"


def calibration_and_agreement(study: Study) -> list[str]:
    """Describe both. They are made from the whole run, so they say so under a filter."""
    scope = "Before the filter was applied, " if study.where else ""
    with_lab = study.lab_pairs
    calibrated = [pairs for pairs in with_lab if not pairs.refusal]
    sentences = []
    if calibrated:
        sentences += [
            f"{scope}{'t' if scope else 'T'}he raw values were calibrated to the laboratory's own by weighted robust "
            f"linear regression with shrinkage towards identity, as {listing(list(map(_line, calibrated)))}.",
            "Raw and calibrated values are both reported for these measures, and only raw values for all others. "
            "Agreement after calibration was cross-validated by patient.",
        ]
    else:
        sentences.append("All values are raw: none was calibrated to the laboratory's own.")
    if compared := [f"{_name(pairs.measure)} (n = {len(pairs.ours):,})" for pairs in with_lab if pairs.refusal]:
        sentences.append(f"The laboratory's values of {listing(compared)} served only for comparison.")

    readings = study.readings
    if second := [reading["who"] for reading in readings if reading["reader"] == SECOND]:
        sampled = sum(reading["reader"] == MODEL for reading in readings)
        accepted = "all of them" if len(second) == sampled > 1 else f"{len(second):,} of them"
        between, repeated = read_twice(readings)
        compared_on = {
            f"agreement between readers came from {counted(len(between), 'exam')}": between,
            f"repeatability came from {counted(len(repeated), 'exam')} that the same reader read twice": repeated,
        }
        found = listing([text for text, stack_ids in compared_on.items() if stack_ids] or [_NO_PAIRS])
        sentences += [
            f"{scope}{'a' if scope else 'A'} random sample of {counted(sampled, 'exam')} was drawn for a second "
            f"reading, in which {counted(len(set(second)), 'reader')} read and accepted {accepted}, blinded to the "
            "software's measurements and verdicts and to any other review.",
            f"Every reading started from the software's contours, and the second changed no result; {found}.",
        ]
    has_statistics = any(len(comparison.first) >= FEWEST_PAIRS for comparison in study.comparisons)
    return [*sentences, _STATISTICS] if has_statistics else sentences


def _name(measure: Measure) -> str:
    return measure.title.replace("Right", "right ventricular").replace("Mass", "mass")


def _line(pairs: Pairs) -> str:
    line, measure = pairs.line, pairs.measure
    intercept = number(line.intercept, 1, "+")
    outliers = f", of which {line.n_set_aside:,} set aside as outlying" if line.n_set_aside else ""
    return (
        f"{_name(measure)} ({measure.unit}) = {number(line.slope, 2)} × raw {intercept[0]} {intercept[1:]} "
        f"({counted(line.n, 'exam')}{outliers})"
    )
