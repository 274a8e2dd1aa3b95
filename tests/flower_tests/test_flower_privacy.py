"""Under privacy, whether and how a node answers shows nothing. Flower's own privacy holds too."""

import contextlib

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy as strategies
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from small_app import LIMITS, NODES, arrays_in, grid_of, record, secured
from wire_grid import WireGrid

import secure_agg as sa
from secure_agg.flower import SecureGrid, SecureMod, _instructions, _terms
from secure_agg.flower._exchanges import Exchanges
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.structure import blocks

PRIVATE = {"l2_bound": 1, "privacy": sa.Privacy(1, 1e-5)}
COUNTS = {"max_input": 1, "privacy": sa.Privacy(1, 1e-5, sensitivity=2)}
FLOATS = ["float16", "float32", "float64"]


def serve(grid, like, sent, record_name="arrays", **options):
    """A server that picks terms and broadcast apart. It sees `grid.fields` in the clear."""
    content = RecordDict({record_name: record({"0": sent}), "fitins.config": ConfigRecord()})
    messages = [Message(content, node, "train") for node in grid.get_node_ids()]
    terms = _terms.for_training(sa.Terms({"0": like}, mean=True, **options))
    cohort, send = {f"node-{x}": x for x in grid.get_node_ids()}, grid.send_and_receive

    def watching(asked, timeout):
        replies = send(asked)
        for reply in replies:
            fields = {"error": 1} if reply.has_error() else dict(reply.content["secure-agg"])
            grid.fields.append(fields | {"letter": len(fields.get("letter", b""))})
        return replies

    grid.send_and_receive, grid.fields = watching, []
    server = sa.ServerRound(terms, cohort, broadcast=_instructions.to_broadcast(content, "train"))
    return Exchanges(grid, messages, None).carry(server, cohort, metrics=False)


def grid_with(legacy, reply):
    """Each node's app answers with `reply(the array that it got)`."""

    class Member(NumPyClient):
        def fit(self, parameters, config):
            return reply(parameters[0])

    mods = [SecureMod(sa.Policy(min_bound=1))]
    app = ClientApp((lambda context: Member().to_client()) if legacy else None, mods=mods)
    if not legacy:
        app.train()(lambda x, _: Message(reply(x.content["arrays"]["0"].numpy()), reply_to=x))
    return WireGrid(lambda: app, NODES[:3])


def fail(_):
    raise ValueError("the loss is NaN")


def content_of(array, name="arrays", **metrics):
    held = ArrayRecord({"0": array if isinstance(array, Array) else Array(array)})
    return RecordDict({name: held, "metrics": MetricRecord(metrics)})


ODD_DTYPES = [*FLOATS, ">f4", "complex64", "bool", "uint8", "int64", "uint64", "U1"]
ARRAYS = st.one_of(
    hnp.arrays(st.sampled_from(ODD_DTYPES), 2),
    hnp.arrays("float64", hnp.array_shapes(min_dims=0, min_side=0, max_dims=2, max_side=2)),
    st.sampled_from([np.array([x, -x]) for x in (65520.0, 1e308, np.inf, np.nan, 256, 0.5)]),
    st.just(np.full(2, np.finfo(np.longdouble).max)),
)
NUMBERS = st.floats() | st.integers(-(2**62), 2**62)
METRICS = st.dictionaries(
    st.sampled_from(["num-examples", "loss", "hiv"]), NUMBERS | st.lists(st.floats(), max_size=2)
)
REPLIES = {
    False: st.one_of(
        st.builds(
            lambda array, name, metrics: content_of(array, name, **metrics),
            *(ARRAYS, st.sampled_from(["arrays", "hiv"]), METRICS),
        ),
        st.sampled_from([RecordDict(), Error(1, "no"), None]),
        st.just(content_of(Array("float32", (2,), "numpy.ndarray", b"damaged"))),
    ),
    True: st.tuples(st.lists(ARRAYS, min_size=1, max_size=2) | st.just([]), NUMBERS, METRICS),
}
ROUNDS = st.one_of(
    st.tuples(st.sampled_from(FLOATS), st.sampled_from([PRIVATE, PRIVATE | {"updates": True}])),
    st.tuples(st.sampled_from(["bool", "uint8", "int64"]), st.just(COUNTS)),
)


@pytest.mark.parametrize("legacy", [False, True])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data(), asked=ROUNDS, sent=hnp.arrays(st.sampled_from(FLOATS), 2))
def test_whatever_an_app_does_the_server_sees_the_same_but_for_the_sum(legacy, data, asked, sent):
    def seen_with(reply):
        like, name = np.zeros(2, asked[0]), "fitins.parameters" if legacy else "arrays"
        grid = grid_with(legacy, reply)
        with contextlib.suppress(sa.InputError):  # Its own broadcast may spoil the server's result.
            serve(grid, like, sent, name, **asked[1])
        return grid.fields

    def usual(_):
        zeros = np.zeros(2, asked[0])
        return ([zeros], 1, {}) if legacy else content_of(zeros, **{"num-examples": 1})

    reply = data.draw(REPLIES[legacy].map(lambda x: lambda _: x) | st.just(fail))
    found, expected = seen_with(reply), seen_with(usual)
    assert len(found) == 4 * 3
    assert found == expected


@pytest.mark.parametrize("updates", [False, True])
@pytest.mark.parametrize("guess", [0.3, 0.4])
def test_a_server_cannot_find_an_update_by_where_float16_overflows(guess, updates):
    grid = grid_with(False, lambda x: content_of(x + np.array([0.3141, 0]), **{"num-examples": 1}))
    like, sent = np.zeros(2, np.float16), np.array([65520 - guess, 0])
    with contextlib.suppress(sa.InputError):  # The result may overflow, once it has its noise.
        serve(grid, like, sent, updates=updates, **PRIVATE)
    assert (grid.exchanges, len(grid.replies)) == (4, 12)
    assert b"refused" not in b"".join(grid.replies)


def test_a_node_whose_app_fails_changes_nothing_and_says_so_to_itself(caplog):
    options = {"l2_bound": 1, "updates": True, "privacy": sa.Privacy(50, 1e-5)}
    result = serve(grid_with(False, fail), np.zeros(1), np.array([1000.0]), **options)
    assert abs(result.value["arrays"]["0"][0] - 1000) < 8 * result.report.noise_std < 1
    assert "the loss is NaN" in caplog.text


@pytest.mark.parametrize("options", [{"float_bound": 2**-30}, {"l2_bound": 1}, PRIVATE], ids=str)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sent", [np.float16, np.float32, np.float64, np.int32])
def test_a_node_that_changes_nothing_sends_zeros(sent, dtype, options, monkeypatch):
    def watched(self, arrays, *others):
        encoded.append(np.concatenate([*blocks.of(arrays[:1])]).tolist())
        return encode(self, arrays, *others)

    encode, encoded = ArrayEncoding.encode, []
    monkeypatch.setattr(ArrayEncoding, "encode", watched)
    grid = grid_with(False, lambda x: content_of(x, **{"num-examples": 1}))
    serve(grid, np.zeros(2, dtype), np.array([4097, 0.1]).astype(sent), updates=True, **options)
    assert encoded == 3 * [[0, 0]]


@pytest.mark.parametrize("approved", [False, True])
def test_flowers_own_privacy_gets_equal_weights(approved):
    model = {"w": np.zeros(2), "n": np.array(0)}
    both = [sa.Terms(model, mean=True, **LIMITS | x) for x in ({}, {"max_weight": None})]
    grid = secured(
        sa.Policy(terms=both) if approved else None,
        train=lambda node, x: {"w": x["w"] + (node == 2), "n": x["n"] + 4},
        metrics=lambda node: {"num-examples": 97 if node == 2 else 1, "loss": node},
    )
    strategy = strategies.DifferentialPrivacyClientSideFixedClipping(strategies.FedAvg(), 0, 2, 4)
    result = strategy.start(SecureGrid(grid, **LIMITS), record(model), num_rounds=1)
    np.testing.assert_allclose(arrays_in(result.arrays)["w"], 1 / 4, atol=1e-6)
    assert result.train_metrics_clientapp[1]["loss"] == pytest.approx(3.5)
    assert result.evaluate_metrics_clientapp[1]["loss"] == pytest.approx(2.06)


def test_weighted_terms_do_not_approve_equal_weights(caplog):
    model = {"w": np.zeros(2)}
    grid = secured(sa.Policy(terms=[sa.Terms(model, mean=True, **LIMITS)]))
    plain = strategies.FedAvg(fraction_evaluate=0)
    strategy = strategies.DifferentialPrivacyClientSideFixedClipping(plain, 0, 2, 4)
    with pytest.raises(sa.ProtocolError):
        strategy.start(SecureGrid(grid, **LIMITS), record(model), num_rounds=1)
    assert "not approved by this member: max_weight is None" in caplog.text


def test_with_an_old_node_equal_weights_cost_the_metrics(caplog):
    def mod(message, context, call_next):
        reply = SecureMod()(message, context, call_next)
        if context.node_id == 3:
            reply.content["secure-agg"].pop("revision", None)
        return reply

    grid = SecureGrid(grid_of(mod, train=lambda node, x: {"w": x["w"] + node}), **LIMITS)
    strategy = strategies.DifferentialPrivacyClientSideFixedClipping(strategies.FedAvg(), 0, 9, 4)
    result = strategy.start(grid, record({"w": np.zeros(2)}), num_rounds=1)
    np.testing.assert_allclose(arrays_in(result.arrays)["w"], 3.5, atol=1e-6)
    assert not result.train_metrics_clientapp[1]
    assert "node 3 is too old" in caplog.text
