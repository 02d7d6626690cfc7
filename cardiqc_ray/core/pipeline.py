"""What a pipeline is made of. `run/` takes any such pipeline through scan, Ray, resume and tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cardiqc_ray.core.corrections import Corrections
from cardiqc_ray.core.manifest import Manifest
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.core.types import Decision, Preview, Row

if TYPE_CHECKING:
    import pyarrow as pa

# A step takes its context and what the step before it gave. To leave a stack out, it raises an `InputError`.
Step = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Batched:
    """A step that takes and gives a list of stacks, so that on a GPU they can share the networks' batches."""

    step: Callable[[Any, Sequence[Any]], list[Any]]

    def __call__(self, models: Any, stack: Any) -> Any:
        return self.step(models, [stack])[0]


@dataclass(frozen=True)
class Analysis:
    """What a pipeline's last step gives: a stack's own columns, a row for each slice, and .nii.gz masks.

    A mask goes by the end of its file's name: a phase, or a phase's right ventricle.
    `further` has its rows of the pipeline's further tables.
    """

    columns: Row
    slices: list[Row]
    masks: dict[str, bytes]
    preview: Preview
    further: dict[str, list[Row]] = field(default_factory=dict)


@dataclass(frozen=True)
class Tables:
    """The columns of a run's tables. `further` ones, by their names, have any number of rows for a stack.

    `outcome` gives the word under which the summary counts a slice.
    `reviewed` gives a stack's row and its slices' rows under people's verdicts, and `corrections` under their masks.
    `no_stack` is the reason for an exam that gave none.
    `derived` gives the columns of a stack's row that follow from its others, its exam's `bsa_m2` among them.
    `exams` gives the table of exams, from the run's folder, the exams' own columns and the table of stacks.
    """

    stacks: "pa.Schema"
    slices: "pa.Schema"
    outcome: Callable[[Row], str]
    reviewed: Callable[[Row, Sequence[Row], Iterable[Decision]], tuple[Row, list[Row]]] | None = None
    further: "Mapping[str, pa.Schema]" = field(default_factory=dict)
    no_stack: str = "it has no short-axis stack"
    derived: Callable[[Row], Row] | None = None
    exams: "Callable[[Any, Iterable[Row], pa.Table], pa.Table] | None" = None
    corrections: Corrections | None = None


@dataclass(frozen=True)
class Pipeline:
    """A stack goes through the steps `on_cpu`, whose context is the `Job`, and then through those `on_models`."""

    # As runs and bundles store it.
    name: str
    # For messages: the command that makes such a run, and the title of its progress bar.
    command: str
    task: str
    # The section of a config that holds the job's choices, and the further libraries whose versions a run notes.
    section: str
    libraries: tuple[str, ...]
    # Chooses its stacks among the images of a DICOM exam.
    select: Callable[..., Any]
    on_cpu: Sequence[Step]
    # From the job, whether there is a GPU, and the number of threads, to the context of the steps `on_models`.
    load_models: Callable[[Any, bool, int], Any]
    on_models: Sequence[Step]
    tables: Tables
    # Takes a run's folder, writes its pages, and gives the first.
    report: Callable[[Any], Any]
    # Work between the tables and the report. From the job, the run, its manifest and the progress, to notes.
    finish: Callable[[Any, Any, Manifest, Progress], list[str]] | None = None


def pipeline_name(description: Mapping[str, Any]) -> str:
    """From run.json or bundle.json. Those from before there was a second pipeline don't say."""
    return str(description.get("kind", "cine"))
