"""pandas objects are matched by label, in arrays, in computations and between machines."""

import traceback

import federated_language as fl
import numpy as np
import pandas as pd
import pytest

import released
import secure_agg as sa
from deployment import CLIENTS
from support import python

release = released.release
CASES = [pd.Series(x) for x in ({"flu": 5, "hiv": 1}, {"hiv": 8, "flu": 2}, {"flu": 9, "hiv": 2})]
PUBLIC = pd.Series(0, ["tb", "flu", "hiv"])
SALES = pd.DataFrame({"count": [7, 1], "money": [1000000.25, 0.5]}, ["north", "south"])
SHUFFLED = [SALES, SALES.iloc[::-1], SALES[["money", "count"]]]


def test_series_are_matched_by_label():
    result = sa.secure_sum(CASES)
    assert result.labelled.to_dict() == {"flu": 16, "hiv": 11}
    assert (type(result.value), result.value.tolist()) == (np.ndarray, [16, 11])
    nested = sa.secure_mean([{"cases": x, "n": 1} for x in CASES], [1, 1, 2], max_weight=2)
    assert nested.labelled["cases"].to_dict() == {"flu": 6.25, "hiv": 3.25}


def test_each_column_keeps_its_dtype_and_the_value_its_released_type():
    result = sa.secure_sum(SHUFFLED, float_bound={"money": 2**30}, precision_bits=40)
    pd.testing.assert_frame_equal(result.labelled, SALES * 3, check_exact=True)
    assert (result.value.dtype, result.value.tolist()) == (np.float64, (SALES * 3).values.tolist())
    assert sa.secure_sum([SALES[["count"]].astype("int8")] * 3).value.dtype == np.int64


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([2, 0, 1]),
        pd.date_range("2020-01-01", periods=3),
        pd.interval_range(0, 3),
        pd.CategoricalIndex(["a", "b", "c"]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.Index([0.5, 1.0, np.nan]),
        pd.Index([True, False, None]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_every_kind_of_label_also_through_a_file(index, tmp_path):
    own = pd.Series([1, 10, 100], index, dtype="Int32")
    values = [own, own.iloc[::-1], own.iloc[[1, 2, 0]]]
    assert sa.secure_sum(values).labelled.index.equals(index)
    sa.Terms(own).save(tmp_path / "terms.toml")
    loaded = sa.Terms.load(tmp_path / "terms.toml")
    assert loaded == sa.Terms(own) != sa.Terms(own.iloc[::-1])
    assert sa.secure_sum(values, like=loaded.like).labelled.tolist() == [3, 30, 300]


def test_a_table_in_a_file_of_terms(tmp_path):
    terms = sa.Terms({"sales": SALES}, float_bound=2**21)
    terms.save(tmp_path / "terms.toml")
    loaded = sa.Terms.load(tmp_path / "terms.toml")
    assert loaded == terms
    total = sa.secure_sum([{"sales": x} for x in SHUFFLED], float_bound=2**21, like=loaded.like)
    assert total.labelled["sales"]["count"].to_dict() == {"north": 21, "south": 3}


def test_with_public_labels_an_absent_one_is_zero():
    values = [*CASES, pd.Series({"tb": 4.0}), pd.Series([])]
    assert sa.secure_sum(values, like=PUBLIC).labelled.to_dict() == {"tb": 4, "flu": 16, "hiv": 11}
    parts = [SALES[["count"]], SALES.iloc[1:], SALES.iloc[:0]]
    total = sa.secure_sum(parts, like=SALES, float_bound=8).labelled
    assert total.to_dict("list") == {"count": [7, 2], "money": [0, 0.5]}


@pytest.mark.parametrize(
    ("odd", "like", "reason"),
    [
        (pd.Series({"flu": 1, "SECRET": 1}), None, "not those of the first client; give like="),
        (pd.Series({"flu": 1}), None, "not those of the first client"),
        (pd.Series({"flu": 1, "SECRET": 1}), PUBLIC, "1 of its row labels is not among"),
        (pd.Series(1, ["SECRET", "flu", "flu"]), PUBLIC, "comes twice"),
        (SALES.assign(SECRET="x"), SALES, "1 of its column labels"),
        (SALES.assign(money=["SECRET", "b"]), SALES, r"\['money'\]: the column holds"),
        (SALES.assign(count=[1, None]), None, r"\['count'\]: a value is missing"),
        (SALES.assign(count=pd.array([1, None])), None, r"\['count'\]: a value is missing"),
        (SALES.assign(count=[1.5, 2]), SALES, r"\['count'\]: expected int64"),
    ],
)
def test_refusals_quote_no_label(odd, like, reason):
    usual = CASES[0] if isinstance(odd, pd.Series) else SALES
    with pytest.raises(sa.InputError, match=f"client 2, .*{reason}") as caught:
        sa.secure_sum([usual, usual, odd], like=like, float_bound=2**21)
    assert "SECRET" not in "".join(traceback.format_exception_only(caught.value))


def test_a_column_that_happens_to_be_whole_at_the_first_client():
    values = [pd.DataFrame({"money": [x]}) for x in (1, 0.5, 2)]
    assert sa.secure_sum(values, float_bound=4).value.tolist() == [[3.5]]


def test_labels_that_have_nothing_to_match_are_warned_of():
    with pytest.warns(RuntimeWarning, match="added by position"):
        assert sa.secure_sum(CASES, like=np.zeros(2, int)).value.tolist() == [22, 5]


def computation(function, shape=(2,)):
    tensor = fl.FederatedType(fl.TensorType(np.int64, shape), fl.CLIENTS)
    return fl.federated_computation(function, tensor)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fl.federated_secure_sum(x, 99),
        fl.federated_sum,
        lambda x: fl.federated_secure_sum(x + 0, 99),
        lambda x: fl.federated_secure_sum(fl.federated_zip([x, x]), 99)[0],
    ],
)
def test_a_computation_lines_labels_up_with_the_first_clients(function):
    with sa.context():
        assert computation(function)(CASES).tolist() == [16, 11]


def test_a_computation_refuses_other_labels_and_warns_where_it_cannot_compare():
    total = computation(lambda x: fl.federated_secure_sum(x, 99))
    frames = [x.astype(int) % 10 for x in SHUFFLED]
    with sa.context():
        found = computation(fl.federated_sum, (2, 2))(frames)
        assert found.tolist() == [[21, 0], [3, 0]]
        with pytest.raises(sa.InputError, match="client 2, .* not those of the first client"):
            total([*CASES[:2], pd.Series({"flu": 1, "tb": 1})])
        with pytest.warns(RuntimeWarning, match="added by position"):
            total([lambda x=x: x for x in CASES])


def test_between_machines_no_client_sends_a_label(deployment):
    odd = pd.Series({"SECRET": 1})
    runs = [deployment.join(name, x) for name, x in zip(CLIENTS, [*CASES, odd], strict=True)]
    result = deployment.server().sum(like=PUBLIC)
    assert result.labelled.to_dict() == {"tb": 0, "flu": 16, "hiv": 11}
    assert "SECRET" not in str(result.report) + str(runs[3].exception()) + str(deployment.log.lines)


def test_a_released_member_is_too_old_for_labels_and_for_text(deployment, release, tmp_path):
    script = tmp_path / "old.py"
    script.write_text(
        "import sys, secure_agg as sa, numpy\n"
        "sa.Client(*sys.argv[1:]).run(lambda _: numpy.array([0, 0, 100]), rounds=1)"
    )
    server = deployment.server()
    with release.start(script, deployment.roster, deployment.key("dan"), deployment.address):
        for name in CLIENTS[:3]:
            deployment.join(name, np.array([1, 0, 0]))
        assert "too old for matching by label" in server.sum(like=PUBLIC).report.reasons["dan"]
        like = PUBLIC.to_numpy()
        assert "too old for text" in server.sum("train", like=like).report.reasons["dan"]
        assert server.sum(like=like).value.tolist() == [3, 0, 100]


def test_pandas_is_not_imported_for_those_who_do_not_use_it():
    script = "import sys, secure_agg as sa\n"
    script += "print(sa.secure_sum([1] * 3).labelled, 'pandas' in sys.modules)"
    assert python("-c", script) == "3 False\n"
