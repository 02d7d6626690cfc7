"""The gates as a bundle stores them. This needs no PyTorch, so a command can check them before any work starts."""

from collections.abc import Iterator
from typing import Any
from zipfile import ZIP_DEFLATED

import numpy as np

from cardiqc_ray.cine.bundle import GATE, PUBLISHED_GATE, Bundle
from cardiqc_ray.cine.gates.logistic import Logistic
from cardiqc_ray.cine.gates.risk import TERMS, Gate
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.published.gate import IN_SHARES, PublishedGate
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import Array

# skops doesn't trust trees, since compiled code follows their indices unchecked. `_check_trees` checks them.
_TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
]


def pack_model(model: object) -> bytes:
    import skops.io

    return skops.io.dumps(model, compression=ZIP_DEFLATED)


def pack_gates(gates: Gates) -> dict[str, bytes]:
    assert gates.published
    published = [gates.published.in_mm2, gates.published.in_shares]
    return {GATE: pack_model(gates.risk.classifier), PUBLISHED_GATE: pack_model(published)}


def load_gates(bundle: Bundle, max_risk: float | None = None, with_published: bool = True) -> Gates:
    """Read a bundle's gates. Only the published one needs scikit-learn, which is slow to import."""
    record, published = bundle.index.gate, None
    if not set(record.terms) <= set(TERMS):
        raise UsageError("The bundle's gate needs features that this version of cardiqc doesn't compute. Upgrade it.")
    threshold = record.max_risk if max_risk is None else max_risk
    classifier = Logistic.read(bundle.files[GATE]) or unpack_model(bundle.files[GATE], [])
    risk = Gate(classifier, record.terms, threshold, record.high_risk)
    if with_published and PUBLISHED_GATE in bundle.files:
        pipelines = unpack_model(bundle.files[PUBLISHED_GATE], _TRUSTED)
        for pipeline in filter(None, pipelines):
            _check_trees(pipeline[-1])
        published = PublishedGate(*pipelines)
    return Gates(risk, published, record.cleaning, record.right_ventricle)


def unpack_model(content: bytes, trusted: list[str]) -> Any:
    import skops.io

    if strangers := sorted(set(skops.io.get_untrusted_types(data=content)) - set(trusted)):
        raise UsageError(f"The bundle's gate holds types that aren't safe to load: {', '.join(strangers)}.")
    return skops.io.loads(content, trusted)


def _check_trees(classifier: Any) -> None:
    for splits, left, right, feature in _trees(classifier):
        nodes, children = np.flatnonzero(splits), np.stack([left, right])[:, splits]
        inside = (children > nodes) & (children < len(splits)) & np.isin(feature[splits], range(len(IN_SHARES)))
        if not (len(splits) and inside.all()):
            raise UsageError("The bundle's published gate holds a broken tree. Copy the bundle again.")


def _trees(classifier: Any) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield, for each tree, which nodes split, and each node's children and feature."""
    for tree in (estimator.tree_ for estimator in getattr(classifier, "estimators_", ())):
        yield tree.children_left != -1, tree.children_left, tree.children_right, tree.feature
    for nodes in (tree.nodes for stage in getattr(classifier, "_predictors", ()) for tree in stage):
        features = np.where(nodes["is_categorical"], -1, nodes["feature_idx"])
        yield nodes["is_leaf"] == 0, nodes["left"], nodes["right"], features
