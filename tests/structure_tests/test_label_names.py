"""Names that decide where a value goes are followed, compared and fingerprinted."""

import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from labelled import BY_XY, ROWS
from secure_agg._cli.terms_summary import fingerprint
from secure_agg_crypto.structure.labelling import label_needs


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


@pytest.mark.parametrize("whole", [False, True])
def test_exclude_means_the_columns_of_a_transposed_table(whole):
    places = list("xyz")
    axes = pd.Index(places, name="from"), pd.Index(places, name="to")
    like = pd.DataFrame([[1, 2, 3], [4, 5, 6], [7, 8, 9]], *axes)
    given = (like if whole else like.drop(columns="x")).T
    total = sa.secure_sum([given] * 3, like=like, exclude=["x"])
    assert total.value.tolist() == [[6, 9], [15, 18], [24, 27]]


def test_exclude_names_a_column_as_a_bound_does():
    frame = pd.DataFrame([[1, 2]], columns=[2020.0, 2021.0])
    assert sa.secure_sum([frame] * 3, exclude=["2020"]).value.tolist() == [[6]]


def test_one_named_axis_is_enough_to_need_a_member_that_follows_names():
    assert max(label_needs(sa.Terms(square("from", None)).like).values()) == 2
    assert max(label_needs(sa.Terms(square(None, None)).like).values()) == 1


def test_a_table_with_a_narrow_float_keeps_the_sums_of_its_integers():
    frame = pd.DataFrame({"n": np.uint8([255]), "x": np.float16([1])})
    assert sa.secure_sum([frame] * 9, float_bound=1).value.tolist() == [[2295, 9]]


def with_swapped_columns(value, broadcast=None, **options):
    approved = pd.DataFrame({"cases": [0.0], "deaths": [0.0]})
    theirs, own = (
        sa.Terms(x, float_bound=64, **options) for x in (approved.iloc[:, ::-1], approved)
    )
    server = sa.ServerRound(theirs, list("abc"), broadcast=broadcast)
    clients = {x: sa.ClientRound(x, lambda _: value, policy=sa.Policy(terms=[own])) for x in "abc"}
    while server.result is None:
        for name, request in server.requests():
            server.receive(name, clients[name].answer(request))
        server.advance()
    return server.result.labelled.iloc[0].to_dict()


def test_a_server_cannot_swap_the_columns_of_approved_terms():
    frame = pd.DataFrame({"cases": [50.0], "deaths": [1.0]})
    assert with_swapped_columns(frame) == {"cases": 150, "deaths": 3}
    with pytest.raises(sa.InputError, match="columns in another order"):
        with_swapped_columns(frame.to_numpy())
    with pytest.raises(sa.ProtocolError, match="misread the broadcast"):
        with_swapped_columns(frame, frame, mean=True, updates=True)
