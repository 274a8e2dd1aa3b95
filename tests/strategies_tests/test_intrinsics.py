"""Federated computations that need neither TensorFlow nor JAX."""

import collections

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa
from support import each_protocol

pytestmark = pytest.mark.filterwarnings("ignore:.*may wrap", "ignore:.*federated_value")
computation = fl.federated_computation


def at_clients(member):
    return fl.FederatedType(member, fl.CLIENTS)


def at_server(member):
    return fl.FederatedType(member, fl.SERVER)


def vector(length, dtype=np.int32):
    return fl.TensorType(dtype, [length])


def run(function, member, values, **settings):
    with sa.context(**settings):
        return computation(function, at_clients(member))(values)


INTS, FLOATS = at_clients(np.int32), at_clients(np.float32)
add = computation(lambda a, b: a + b, np.int32, np.int32)


@each_protocol
def test_the_secure_sums_results(protocol):
    def total(operator, bound, member, values, **settings):
        return run(lambda x: operator(x, bound), member, values, protocol=protocol, **settings)

    by_bits = fl.federated_secure_sum_bitwidth
    assert [total(by_bits, b, np.int32, [10, 11, 12]) for b in (10, 4, 2)] == [33, 33, 1]
    pairs = [[10, 0], [11, 1], [12, 2]]
    assert total(by_bits, [10, 10], [np.int32] * 2, pairs) == [33, 3]
    named = {"x": np.int32, "y": np.int32}
    assert total(by_bits, {"x": 3, "y": 3}, named, pairs) == {"x": 1, "y": 3}
    nested = total(
        by_bits,
        {"a": 16, "b": [4, 5]},
        {"a": np.int32, "b": [vector(3), vector(2)]},
        [
            {"b": [[i, i + 1, i + 2], [10 + 10 * i, 70 + 10 * i]], "a": 100 * 10**i}
            for i in range(3)
        ],
    )
    assert (nested["a"], [x.tolist() for x in nested["b"]]) == (11100, [[3, 6, 9], [60, 112]])
    for bits in (32, 64):
        wide = total(by_bits, bits, vector(2), [[i, i + 1] for i in range(5)])
        assert (wide.tolist(), wide.dtype) == ([10, 15], np.int32)
    assert total(sa.federated_secure_modular_sum, 7, np.int32, [-1, 2, -3]) == 5
    assert total(sa.federated_secure_modular_sum, 2**63, np.int64, [-1, 2, -3]) == 2**63 - 2
    moments = ["before_keys", "before_shares", "before_upload", "after_upload"]
    assert [
        total(fl.federated_secure_sum, 16, np.int32, [1, 2, 4, 8, 16], dropouts={4: moment})
        for moment in moments
    ] == [15, 15, 15, 31]


@pytest.mark.parametrize(
    ("function", "member", "values", "reason"),
    [
        (lambda x: fl.federated_secure_sum(x, 2), np.int32, [1, 2, 3], "client 2.*max_input"),
        (lambda x: fl.federated_secure_sum(x, 100), np.int8, [100] * 3, "does not fit int8"),
        (lambda x: fl.federated_secure_sum(x, 9), np.int32, [1, 2], "at least 3 clients"),
        (lambda x: fl.federated_secure_sum(x, 9), np.int32, [1, 2, 0.5], "client 2.*float64"),
        (lambda x: fl.federated_secure_sum(x, 9), vector(1), [[1], [2, 3], [4]], "client 1.*shape"),
        (lambda x: fl.federated_secure_sum(x, 9), vector(None), [[1, 1], [2], [4]], "client 0"),
        (fl.federated_sum, np.int8, [100] * 3, "does not fit int8"),
        (fl.federated_sum, np.int64, [2**62] * 2, "does not fit int64"),
        (fl.federated_sum, {"a": np.int32}, [{"b": 1}], r"expected the names \['a'\]"),
        (fl.federated_sum, np.int32, 7, "one entry per client"),
        (lambda x: fl.federated_mean(x, x), np.float32, [0, 0], "weights sum to zero"),
    ],
)
def test_bad_input_is_an_error(function, member, values, reason):
    with pytest.raises(sa.InputError, match=reason):
        run(function, member, values)


def test_unknown_sizes_are_agreed_first():
    total = run(lambda x: fl.federated_secure_sum(x, 9), vector(None), [[1, 2], [3, 4], [5, 6]])
    assert total.tolist() == [9, 12]


def test_plain_aggregations():
    @computation(FLOATS, FLOATS)
    def all_of(x, w):
        extremes = fl.federated_min(x), fl.federated_max(x)
        return fl.federated_sum(x), fl.federated_mean(x), fl.federated_mean(x, w), *extremes

    double = computation(lambda x: x * 2, np.int32)
    with sa.context() as context:
        assert all_of([1, 2, 6], w=[1, 0, 3]) == (9, 3, 4.75, 1, 6)
    assert context.last_report.protocol_runs == 0
    assert run(lambda x: fl.federated_aggregate(x, 10, add, add, double), np.int32, [1, 2]) == 26
    assert run(fl.federated_sum, vector(2), []).tolist() == [0, 0]


def test_value_eval_broadcast_map_apply_and_zip():
    five = computation(lambda: 5)

    @computation(at_server(np.int32), INTS, np.int32)
    def mixed(s, x, public):
        sent = fl.federated_broadcast(
            fl.federated_map(add, [s, fl.federated_eval(five, fl.SERVER)])
        )
        each = fl.federated_map(add, [x, sent]) + fl.federated_eval(five, fl.CLIENTS)
        zipped = fl.federated_zip({"s": s, "t": [fl.federated_value(public, fl.SERVER)]})
        return each, sent, zipped, fl.federated_value(public, fl.CLIENTS), add(public, 1)

    with sa.context():
        assert mixed(100, [1, 2], 7) == ([111, 112], 105, {"s": 100, "t": [7]}, 7, 8)


def test_closures_keep_the_scope_they_were_made_in():
    blocks, integer = fl.framework, fl.TensorType(np.int32)
    x = blocks.Reference("x", integer)
    reader = blocks.Lambda(None, None, x)
    names = [("x", blocks.Literal(1, integer)), ("f", reader), ("x", blocks.Literal(2, integer))]
    both = blocks.Struct([blocks.Call(blocks.Reference("f", reader.type_signature)), x])
    shadowed = blocks.Lambda(None, None, blocks.Block(names, both))
    with sa.context():
        assert blocks.ConcreteComputation.from_building_block(shadowed)() == (1, 2)


def test_sequences():
    square = computation(lambda x: x * x, np.int32)

    def totals(records):
        squares = fl.sequence_sum(fl.sequence_map(square, records))
        folded = fl.sequence_reduce(records, fl.federated_value(100, fl.CLIENTS), add)
        return fl.federated_secure_sum([squares, folded], 1000)

    assert run(totals, fl.SequenceType(np.int32), [[1, 2], [], iter([3])]) == [14, 306]


def test_an_endless_iterator_is_refused(monkeypatch):
    monkeypatch.setattr("federating_strategies.values.MAX_SEQUENCE_ELEMENTS", 50)
    with pytest.raises(sa.InputError, match="must end within 50"):
        run(fl.sequence_sum, fl.SequenceType(np.int32), [iter(lambda: 1, 0)])


TEXTS = [
    (fl.TensorType(np.str_), "x" * 400),
    (fl.StructType([np.int32, fl.TensorType(np.str_, [2])]), (1, ["x" * 200] * 2)),
]


@pytest.mark.parametrize(("member", "value"), TEXTS, ids=["alone", "struct"])
def test_an_iterators_limit_counts_the_contents_of_strings(member, value, monkeypatch):
    monkeypatch.setattr("federating_strategies.values.MAX_SEQUENCE_BYTES", 1000)
    same = computation(lambda x: x, fl.SequenceType(member))
    with sa.context():
        assert len(same(iter([value] * 2))) == 2
        with pytest.raises(sa.InputError, match="1000 bytes"):
            same(iter([value] * 9))


@pytest.mark.parametrize(("member", "value"), TEXTS, ids=["alone", "struct"])
def test_a_tables_limit_counts_the_contents_of_strings(member, value, monkeypatch):
    monkeypatch.setattr("federating_strategies.staged.selecting.MAX_TABLE_BYTES", 1000)
    whole = computation(lambda source, key: source, member, np.int32)

    @computation(at_clients(vector(1)), at_server(np.int32), at_server(member))
    def selected(keys, max_key, source):
        return fl.federated_secure_select(keys, max_key, source, whole)

    with sa.context():
        assert len(selected([[1]] * 3, 2, value)) == 3
        with pytest.raises(sa.InputError, match="MiB"):
            selected([[1]] * 3, 9, value)


def selecting(select):
    @computation(at_clients(vector(2)), at_server(np.int32))
    def selected(keys, base):
        slices = select(keys, fl.federated_value(9, fl.SERVER), base, add)
        counted = fl.federated_secure_sum(keys, 99)
        return slices, fl.federated_secure_sum(fl.sequence_sum(slices), 999), counted

    return selected


def test_select_gives_each_client_its_own_slices_within_one_stage():
    with sa.context() as context:
        slices, total, _ = selecting(fl.federated_select)([[0, 1], [9, 9], [2, 1]], 100)
        assert (slices, total) == ([[100, 101], [109, 109], [102, 101]], 622)
        assert context.last_report.protocol_runs == 1
        with pytest.raises(sa.InputError, match="client 1: a select key"):
            selecting(fl.federated_select)([[0, 1], [10, 9], [2, 1]], 100)


def test_secure_select_gives_each_client_its_own_slices_below_max_key():
    selected = selecting(fl.federated_secure_select)
    with sa.context(allow_plain_aggregation=False) as context:
        slices, total, _ = selected([[0, 1], [8, 8], [2, 1]], 100)
        assert (slices, total) == ([[100, 101], [108, 108], [102, 101]], 620)
        assert context.last_report.protocol_runs == 1
        for key in (9, -1):
            with pytest.raises(sa.InputError, match=r"outside \[0, max_key\)"):
                selected([[0, 1], [key, 1], [2, 1]], 100)


@pytest.mark.parametrize(("limit", "words"), [("MAX_KEYS", "0 to 8"), ("MAX_TABLE_BYTES", "MiB")])
def test_secure_select_refuses_too_large_a_table(limit, words, monkeypatch):
    monkeypatch.setattr(f"federating_strategies.staged.selecting.{limit}", 8)
    with sa.context(), pytest.raises(sa.InputError, match=words):
        selecting(fl.federated_secure_select)([[0, 1]] * 3, 100)


@pytest.mark.parametrize(("moment", "total"), [("before_upload", 15), ("after_upload", 31)])
def test_independent_aggregations_share_one_run_and_one_set_of_survivors(moment, total):
    @computation(INTS, FLOATS)
    def several(x, y):
        secure = [fl.federated_secure_sum(x, 16), fl.federated_secure_sum_bitwidth(x, 9)]
        mean = sa.federated_secure_mean(y, float_bound=16)
        return [mean, *secure, sa.federated_secure_modular_sum(x, 101), fl.federated_sum(x)]

    with sa.context(dropouts={4: moment}) as context:
        mean, *sums = several([1, 2, 4, 8, 16], [1, 2, 4, 8, 16])
    assert sums == [total] * 4
    assert mean == pytest.approx(total / len(context.last_report.included))
    assert context.last_report.protocol_runs == 1


@each_protocol
def test_a_dropped_client_stays_dropped_in_later_stages(protocol):
    @computation(INTS)
    def twice(x):
        first = fl.federated_secure_sum(x, 16)
        shifted = x + fl.federated_broadcast(first)
        return first, fl.federated_secure_sum(shifted, 99), shifted

    with sa.context(protocol, dropouts={4: "after_upload"}) as context:
        assert twice([1, 2, 4, 8, 16]) == (31, 15 + 4 * 31, [32, 33, 35, 39, None])
    report = context.last_report
    assert (report.protocol_runs, report.dropped) == (2, (4,))
    assert report.stages == ((0, 1, 2, 3, 4), (0, 1, 2, 3))


def test_plain_aggregation_can_be_forbidden_before_anything_runs():
    seen = []
    settings = {"allow_plain_aggregation": False, "observer": seen.append}

    def leaky(x):
        return fl.federated_max(x + fl.federated_broadcast(fl.federated_secure_sum(x, 9)))

    with pytest.raises(sa.InputError, match="federated_max aggregates .* in the clear"):
        run(leaky, np.int32, [1, 2, 3], **settings)
    assert not seen
    assert run(lambda x: fl.federated_secure_sum(x, 9), np.int32, [1, 2, 3], **settings) == 6


@each_protocol
@pytest.mark.parametrize("weight_type", [np.int32, np.float32])
def test_the_secure_mean_of_a_structure(protocol, weight_type):
    Model = collections.namedtuple("Model", "w b")

    @computation(at_clients(Model(vector(2, np.float32), np.float64)), at_clients(weight_type))
    def mean(model, weight):
        return sa.federated_secure_mean(model, weight, {"b": 100, "w": 4}, max_weight=1000)

    with sa.context(protocol) as context:
        found = mean([([1, 2], 10), ([3, 4], 20), ([-1, 0], 90)], [1, 2, 5])
    assert type(found) is Model
    bound = context.last_report.error_bound
    assert 0 < bound < 1e-4
    assert [*found.w, found.b] == pytest.approx([2 / 8, 10 / 8, 500 / 8], abs=bound)
    assert fl.framework.computation_contains_secure_aggregation(mean)


def test_the_secure_mean_clips_or_refuses():
    def mean(clip):
        return lambda x: sa.federated_secure_mean(x, float_bound=2, clip=clip)

    assert run(mean(True), np.float32, [1, 3, 0]) == 1
    with pytest.raises(sa.InputError, match="client 1.*float_bound"):
        run(mean(False), np.float32, [1, 3, 0])
    with pytest.raises(sa.InputError, match="takes floats"):
        run(mean(False), np.int32, [1, 3, 0])


def test_operators_on_structures_and_constants():
    member = {"a": np.float32, "b": [vector(2, np.float32)]}

    @computation(at_server(member), np.float32)
    def arithmetic(s, scale):
        return (1 - (s + s) * scale) / np.float32(2)

    with sa.context():
        found = arithmetic({"a": 1, "b": [[2, 3]]}, 10)
    assert (found["a"], found["b"][0].tolist()) == (-9.5, [-19.5, -29.5])
    for wrong in (lambda s, x: s + x, lambda s, x: x / 2, lambda s, x: x + 0.5):
        with pytest.raises(TypeError):
            computation(wrong, at_server(np.int32), INTS)
    with pytest.raises(sa.InputError, match="does not fit int8"):
        run(lambda x: x * x, np.int8, [100])


def test_num_clients():
    ones = computation(lambda: fl.federated_secure_sum(fl.federated_value(1, fl.CLIENTS), 1))
    with sa.context(num_clients=6):
        assert ones() == 6
    with sa.context(), pytest.raises(sa.InputError, match="give num_clients"):
        ones()
    with pytest.raises(sa.InputError, match="expected 4 clients, found 3"):
        run(fl.federated_sum, np.int32, [1, 2, 3], num_clients=4)


def test_a_clients_value_may_be_a_loader():
    assert run(lambda x: fl.federated_secure_sum(x, 9), np.int32, [lambda: 4, 1, lambda: 2]) == 7
