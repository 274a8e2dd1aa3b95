"""Every public function and class explains itself, with an example that runs."""

import pytest

import docstrings
import secure_agg as sa
import secure_agg.prio3
import secure_agg.protocols
import secure_agg.testing

NAMES = docstrings.public_names(sa, secure_agg.prio3, secure_agg.protocols, secure_agg.testing)


@pytest.mark.parametrize("name", NAMES)
def test_each_parameter_and_result_is_explained(name):
    assert docstrings.faults_of(NAMES[name]) == []


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_run(name, cli):
    """The folder holds a roster of hub, auditor, north, south and west, with their keys."""
    members = "north", "south", "west"
    for party in ("hub", "auditor", *members):
        assert cli("keygen", party).status == 0
    operators = "--server", "hub.pub", "--aggregator", "auditor.pub"
    made = cli("roster", *operators, *(f"{x}.pub" for x in members), "--out", "roster.toml")
    assert made.status == 0, made.err
    docstrings.run_examples(NAMES[name])
