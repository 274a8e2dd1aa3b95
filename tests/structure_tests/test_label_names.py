"""Names that decide where a value goes are followed, compared and fingerprinted."""

import pandas as pd
import pytest

import secure_agg as sa
from labelled import BY_XY, ROWS
from secure_agg._cli.terms_summary import fingerprint


def square(rows, columns):
    return pd.DataFrame(0, pd.Index([0, 1], name=rows), pd.Index([0, 1], name=columns))


def test_levels_that_are_named_by_numbers():
    rows = ROWS.set_axis([0, 1], axis=1)
    counts = [rows.value_counts(), rows[[1, 0]].value_counts(), rows.value_counts()]
    assert sa.secure_sum(counts, like=BY_XY.rename_axis([0, 1])).value.tolist() == [0, 9, 0, 3]


@pytest.mark.parametrize(
    "likes",
    [
        (BY_XY, BY_XY.rename_axis(["y", "x"])),
        (BY_XY.rename_axis(["x", None]), BY_XY.rename_axis([None, "x"])),
        (square("x", "y"), square("y", "x")),
        (square("x", None), square(None, "x")),
        [pd.Series(0, pd.Index(x, dtype=object)) for x in ([1, True], [True, 1])],
        [pd.Series(0, pd.Index(x, dtype=object)) for x in (["None", None], [None, "None"])],
    ],
)
def test_terms_that_sum_differently_differ_in_their_fingerprints_too(likes, tmp_path):
    one, other = map(sa.Terms, likes)
    assert one != other
    assert fingerprint(one) != fingerprint(other)
    one.save(tmp_path / "terms.toml")
    assert fingerprint(sa.Terms.load(tmp_path / "terms.toml")) == fingerprint(one)
