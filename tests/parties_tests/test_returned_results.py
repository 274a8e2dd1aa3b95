"""What a round's result keeps when it is copied, and the warning about a partial one."""

import copy
import dataclasses
import pickle

import pandas as pd
import pytest

import secure_agg as sa
from carrier import NAMES, Parties, is_sum_of

COUNTS = pd.Series({"flu": 1, "cold": 2})


@pytest.mark.parametrize(
    "copied",
    [dataclasses.replace, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],  # noqa: S301
)
def test_a_copy_keeps_its_labels(copied):
    result = copied(sa.secure_sum([COUNTS] * 3, max_input=9))
    assert result.labelled.to_dict() == {"flu": 3, "cold": 6}
    assert list(dataclasses.asdict(result)) == ["value", "report"]


def test_a_replaced_value_is_the_one_that_is_labelled():
    result = sa.secure_sum([COUNTS.to_frame("n")] * 3, max_input=9)
    doubled = dataclasses.replace(result, value=2 * result.value)
    assert doubled.labelled.to_dict() == {"n": {"flu": 6, "cold": 12}}


def test_a_carried_round_warns_once_of_a_partial_result(caplog):
    parties = Parties("no roster", None)
    server = parties.server()
    while server.result is None:
        parties.stage(server, silent={"fay"})
    server.advance()
    assert is_sum_of(server.result, NAMES[:-1])
    (warning,) = (line for line in caplog.messages if "partial" in line)
    assert "holds 5 of 6 clients, and lacks fay" in warning
