"""Shares the networks' work between tests: each is loaded once, and runs once on the same images.

Calls are compared by their pickles, so any other weight, setting or pixel makes the real network run.
"""

import pickle
from contextlib import contextmanager
from functools import lru_cache, partial
from unittest.mock import patch

_NETWORKS_KEPT = 32
# For each method of a network. The longest run in the tests has 150 stacks.
_ANSWERS_KEPT = 200


@contextmanager
def shared_networks():
    """Let the cine models that are built in this block take their networks from earlier tests."""
    from cardiqc_ray.nets import weights

    loaders = {name: partial(_load, getattr(weights, name)) for name in ("load_detector", "load_segmenter")}
    with patch.multiple(weights, **loaders):
        yield


def _load(loader, *arguments, **keywords):
    return _load_once(loader, pickle.dumps((arguments, keywords)))


@lru_cache(_NETWORKS_KEPT)
def _load_once(loader, pickled_call):
    network = _call(loader, pickled_call)
    for name, member in vars(type(network)).items():
        if callable(member) and not name.startswith("_"):
            setattr(network, name, _remembering(getattr(network, name)))
    return network


def _remembering(method):
    """Return the method with a cache. Each caller gets a copy of the answer, which it may change."""
    answer = lru_cache(_ANSWERS_KEPT)(lambda pickled_call: pickle.dumps(_call(method, pickled_call)))
    return lambda *arguments, **keywords: pickle.loads(answer(pickle.dumps((arguments, keywords))))


def _call(function, pickled_call):
    arguments, keywords = pickle.loads(pickled_call)
    return function(*arguments, **keywords)
