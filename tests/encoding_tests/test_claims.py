"""What an encoding asks a proof to show, and what it says that none can."""

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.errors import Party
from secure_agg_crypto.prio3.circuits import RangeChecked
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.vectors.draws import Randomness

THREE = np.array([1, 0, 1])
NOISE = sa.Privacy(1, 1e-6, sensitivity=1)


def claims_of(like, by_key=False, **options):
    encoding = ArrayEncoding(sa.Terms(like, **options), 5, by_key=by_key)
    return [tuple(claim) for claim in SumSpec.of(encoding).claims("prio3")]


def test_neighbours_share_a_claim_unless_one_has_a_total():
    like = {"d": THREE, "c": THREE, "vote": [0, 0], "b": THREE, "none": THREE[:0], "x": 0.5}
    options = {"max_input": 1, "exclude": ["x"]}
    assert claims_of(like, **options) == [(0, 0, 11, 1, None)]
    options["max_total"] = {"vote": 1, "b": 1}
    assert claims_of(like, **options) == [(0, 0, 6, 1, None), (0, 6, 2, 1, 1), (0, 8, 3, 1, 1)]
    by_key = claims_of(like, by_key=True, **options)
    assert by_key == [(0, 0, 3, 1, 1), (0, 3, 6, 1, None), (0, 9, 2, 1, 1)]


@pytest.mark.parametrize(
    ("value", "options", "largest"),
    [
        (THREE > 0, {}, 1),
        (np.int8([127, 0]), {"max_input": 1000}, 127),
        (np.uint64([2**64 - 1, 3]), {"max_input": 2**64}, 2**64 - 1),
        (np.int64([2**63 - 1, 7]), {"max_input": 2**64}, 2**63 - 1),
        (THREE, {"max_input": 9, "mean": True, "clip": True}, 9),
        ([3, 4] * 200, {"max_input": 4}, 4),
    ],
)
def test_claims_cover_every_lane_and_a_lane_is_the_value(value, options, largest):
    terms = sa.Terms(value, **options)
    encoding = ArrayEncoding(terms, 5)
    spans = [(x.segment, x.start, x.length) for x in encoding.claims]
    assert spans == [(place, 0, x.length) for place, x in enumerate(encoding.layout)]
    assert [x.largest for x in encoding.claims] == [largest, 0][: len(spans)]
    vector = encoding.encode(terms.like.flatten(value), Party(0), Randomness())
    assert encoding.layout[0].ring.to_ints(vector[0]) == list(map(int, value))


@pytest.mark.parametrize(
    ("like", "options", "words"),
    [
        (
            {"n": True, "w": 0.0},
            {"float_bound": 1},
            r"floats, and value\['w'\] is float64.*exclude",
        ),
        (np.zeros(3), {"l2_bound": 1}, "floats"),
        ({"a": 0, "b": 0}, {"max_input": {"a": 1}}, r"unbounded.*value\['b'\] a max_input"),
        (np.uint8([0]), {}, "unbounded"),
        (THREE, {"bitwidth": 8}, ".*modulus or bitwidth; give value a max_input"),
        (THREE, {"modulus": 8}, ".*modulus or bitwidth; give value a max_input"),
        (THREE > 0, {"mean": True, "max_weight": 3}, "weighted.*max_weight"),
        (THREE, {"max_input": 1, "privacy": NOISE}, ".*noise; leave out privacy"),
    ],
)
def test_what_cannot_be_proved_is_named(like, options, words):
    with pytest.raises(sa.InputError, match=f"the prio3 protocol cannot prove {words}"):
        claims_of(like, **options)


@pytest.mark.parametrize("option", ["max_input", "bitwidth", "modulus"])
@pytest.mark.parametrize("value", [777, -1])
def test_an_unaltered_client_never_proves_what_is_out_of_range(monkeypatch, option, value):
    """The aggregator could work the value out from the circuit's output, which is then not 0."""
    proved, encode = [], RangeChecked.encode
    monkeypatch.setattr(RangeChecked, "encode", lambda *x: proved.extend(x[1]) or encode(*x))
    values = [np.array([1, 2, 3])] * 3
    sa.secure_sum(values, max_input=8, protocol="prio3")
    with pytest.raises(sa.InputError, match="max_input"):
        sa.secure_sum([*values, np.array([1, value, 3])], protocol="prio3", **{option: 8})
    assert set(proved) == {1, 2, 3}


def test_a_mean_of_bounded_integers_is_proved():
    values = [np.array([n, 9]) for n in (1, 2, 3, 4)]
    mean = sa.secure_mean(values, max_input=9, clip=True, protocol=sa.Prio3())
    assert mean.value.tolist() == [2.5, 9]


def test_a_computation_s_sums_are_proved():
    numbers = fl.FederatedType(np.int32, fl.CLIENTS)

    @fl.federated_computation(numbers)
    def sums(x):
        return fl.federated_secure_sum(x, 100), fl.federated_secure_sum(x, 127)

    modular = fl.federated_computation(lambda x: sa.federated_secure_modular_sum(x, 7), numbers)
    wrapping = fl.federated_computation(lambda x: fl.federated_secure_sum_bitwidth(x, 7), numbers)
    with sa.context(protocol=sa.Prio3()):
        assert list(sums([100, 20, 3])) == [123, 123]
        for refused in (modular, wrapping):
            with pytest.raises(sa.InputError, match=r"cannot prove .*modulus or bitwidth"):
                refused([1, 2, 3])
