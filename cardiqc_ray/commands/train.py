"""`cardiqc train`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from cardiqc_ray.cluster.session import ray_session
from cardiqc_ray.cluster.trials import Metrics, run_trials
from cardiqc_ray.io.atomic import write_json
from cardiqc_ray.io.label_maps import read_legend
from cardiqc_ray.io.settings import read_config
from cardiqc_ray.training.cases import phantom_cases
from cardiqc_ray.training.dataset import read_cases, without_repeats
from cardiqc_ray.training.networks import plan_trials
from cardiqc_ray.training.split import split_patients


def train(
    data: Path, labels: str, out: Path, config: Path | None = None, address: str | None = None,
    say: Callable[[str], None] = print,
) -> None:
    settings, legend = read_config(config), read_legend(labels)
    recipe = settings.recipe
    distinct, repeats = without_repeats(read_cases(data, legend))
    cases = {case.patient: case for case in distinct}
    split = split_patients({name: case.group for name, case in cases.items()}, recipe.data, recipe.seed)
    write_json(out / "private" / "split.json", asdict(split))
    training = [cases[name] for name in split.train] + phantom_cases(recipe.data.phantoms, recipe.seed)
    trials = plan_trials(recipe, training, out.resolve() / "private" / "checkpoints")

    def progress(name: str, metrics: Metrics) -> None:
        say(f"{name}: step {metrics['step']:,} of {metrics['steps']:,}, loss {metrics['loss']:.4f}")

    with ray_session(address):
        run_trials(trials, training, settings.resources.gpus, out / "private" / "tune", progress)
