"""The Bland–Altman plot of two readings of the same exams."""

from dataclasses import dataclass

from cardiqc_ray.core.types import Array
from cardiqc_ray.report.charts import Chart, scatter_with_lines
from cardiqc_ray.study.agreement import limits_of_agreement


@dataclass(frozen=True)
class BlandAltman:
    """Two readings, and the `bias` of the first against the second. It takes `fewest_pairs` to have limits."""

    first: Array
    second: Array
    bias: float
    fewest_pairs: int

    @property
    def limits(self) -> list[float]:
        """The lower and the upper limit of agreement, or neither."""
        if len(self.first) < self.fewest_pairs:
            return []
        _, low, high = limits_of_agreement(self.first - self.second, self.bias)
        return [low, high]

    def chart(self, mean_title: str, difference_title: str, room: float = 0) -> Chart:
        """Plot each difference over its pair's mean. The upright axis reaches at least `room` to either side."""
        means, differences = (self.first + self.second) / 2, self.first - self.second
        levels = {"zero": [0.0], "level": [self.bias], "guide": self.limits}
        return scatter_with_lines(mean_title, means, difference_title, differences, levels, room)
