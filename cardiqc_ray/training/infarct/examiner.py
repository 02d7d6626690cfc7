"""The stage that runs a bundle's networks on labelled patients."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from cardiqc_ray.core.infarct_config import Candidate, InfarctRecipe
from cardiqc_ray.models.infarct.finder import Finder
from cardiqc_ray.models.runtime import Runtime, use_threads
from cardiqc_ray.training.infarct.cases import Exam
from cardiqc_ray.training.infarct.marks import Marked, mark

# A patient, and the folds whose networks are to look at them.
Sitting = tuple[Exam, tuple[int, ...]]
Examine = Callable[[str, Mapping[str, bytes], Candidate | None, Sequence[Sitting]], list[Marked]]


def build_examiner(
    recipe: InfarctRecipe, files: Mapping[str, bytes], classifier: Candidate | None, batch: int, gpu: bool, threads: int
) -> Callable[[Sitting], tuple[str, Marked]]:
    use_threads(threads)

    @lru_cache(maxsize=1)
    def finder(folds: tuple[int, ...]) -> Finder:
        return Finder(recipe, files, folds, classifier, Runtime.choose(gpu, "fp32", batch))

    def examine(sitting: Sitting) -> tuple[str, Marked]:
        exam, find = sitting[0], finder(sitting[1])
        return exam.key, mark(find(exam.pixels, exam.aspect), exam.tissues, find.parameters)

    return examine
