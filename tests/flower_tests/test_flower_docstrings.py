"""The Flower classes explain themselves, with examples that run."""

import doctest

import numpy as np
import pytest
from flwr.app import ArrayRecord
from wire_grid import WireGrid

import docstrings
import secure_agg.flower

NAMES = docstrings.public_names(secure_agg.flower)


@pytest.mark.parametrize("name", NAMES)
def test_each_parameter_and_result_is_explained(name):
    assert docstrings.faults_of(NAMES[name]) == []


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_run(name):
    docstrings.run_examples(NAMES[name])


def test_the_examples_train_together():
    """Each is half of an app, and alone only defines its function."""
    defined = {}
    for thing in NAMES.values():
        exec(doctest.script_from_examples(thing.__doc__), defined)
    grid = WireGrid(lambda: defined["app"], [11, 12, 13])
    arrays = defined["fit"](grid, ArrayRecord([np.zeros(2, np.float32)]))
    np.testing.assert_allclose(arrays.to_numpy_ndarrays(), [[2, 2]], atol=1e-5)
