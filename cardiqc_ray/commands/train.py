"""`cardiqc train`: check, split, train the networks, fit the gate, test once, and write the bundle."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from cardiqc_ray.cluster.session import Session
from cardiqc_ray.cluster.trials import Metrics, run_trials
from cardiqc_ray.commands.evaluate import Evaluation, observe_cases, repeat_notes
from cardiqc_ray.commands.progress import SILENT, Progress
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.io.atomic import write_bytes, write_json
from cardiqc_ray.io.folders import claim, marker, private_folder
from cardiqc_ray.io.label_maps import read_legend
from cardiqc_ray.io.locations import Location, locate
from cardiqc_ray.io.settings import read_config
from cardiqc_ray.models.bundle import CARD, GATE, INDEX, Bundle, GateRecord, Index, sha256
from cardiqc_ray.models.gate import TERMS
from cardiqc_ray.models.gate_file import pack_gate
from cardiqc_ray.models.weights import pack
from cardiqc_ray.training.calibration import damaged_copies, fit_gate
from cardiqc_ray.training.card import model_card
from cardiqc_ray.training.cases import phantom_cases
from cardiqc_ray.training.dataset import read_cases, without_repeats
from cardiqc_ray.training.loop import trained_weights
from cardiqc_ray.training.networks import plan_trials
from cardiqc_ray.training.scoring import compare, summarise
from cardiqc_ray.training.split import split_patients


def train(
    data: Location | str,
    labels: str,
    out: Location | str,
    *,
    config: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """Make the bundle `out` from labelled scans. Stopped, the same call goes on from its checkpoints."""
    settings, legend = read_config(config), read_legend(labels)
    recipe, data, out = settings.recipe, locate(data), locate(out)
    with claim(out, "bundle"), Session(address) as session:
        if (out / INDEX).exists():
            raise UsageError(f"{out} already holds a finished bundle. Choose another folder for --out.")
        session.require("BUNDLE", marker(out.absolute(), "bundle").exists)
        distinct, repeats = without_repeats(read_cases(data, legend))
        for note in repeat_notes(repeats):
            progress.say(note)
        cases = {case.patient: case for case in distinct}
        split = split_patients({name: case.group for name, case in cases.items()}, recipe.data, recipe.seed)
        private = private_folder(out).resolve()
        write_json((out if recipe.data.public else private) / "split.json", asdict(split) | {"repeats": repeats})
        training, calibration, test = ([cases[name] for name in part] for part in asdict(split).values())
        progress.say(f"Patients: {len(training)} to train, {len(calibration)} to calibrate, {len(test)} to test.")

        def report(name: str, metrics: Metrics) -> None:
            progress.say(f"{name}: step {metrics['step']:,} of {metrics['steps']:,}, loss {metrics['loss']:.4f}")

        taught = training + phantom_cases(recipe.data.phantoms, recipe.seed)
        trials = plan_trials(recipe, taught, private / "checkpoints")
        run_trials(session, trials, taught, settings.resources.gpus, private / "tune", report)
        files = {f"{trial.name}.safetensors": pack(trained_weights(trial.checkpoint)) for trial in trials}
        networks = {name: sha256(content) for name, content in files.items()}

        observe = partial(observe_cases, session, recipe=recipe, files=files, settings=settings, progress=progress)
        examples = calibration + damaged_copies(calibration, recipe.gate.damaged_copies, recipe.seed)
        gate = fit_gate(examples, observe(examples, task="Calibrating the gate"), recipe.gate.unreliable_dice)
        scores = summarise(*compare(test, observe(test, task="Final test"), gate, recipe.gate.unreliable_dice))

        gate_file = pack_gate(gate)
        index = Index(
            recipe=recipe,
            labels={value: label.name.lower() for value, label in legend.meanings.items()},
            trabeculae="labelled" if legend.has_trabeculae else "derived",
            hashes=networks | {GATE: sha256(gate_file)},
            gate=GateRecord(terms=TERMS, max_risk=gate.max_risk, high_risk=gate.high_risk, fitted_for=networks),
            seen=sorted(mark for case in training + calibration for mark in case.fingerprints),
            scores=scores,
        )
        bundle = Bundle(index, files | {GATE: gate_file})
        write_bytes(out / CARD, model_card(bundle, split).encode())
        bundle.save(out)
    return Evaluation(out, scores, [bundle.trabeculae_note] if bundle.trabeculae_note else [])
