"""What a node's replies show."""

import struct

import numpy as np
import pytest
from flwr.app import Error, Message
from flwr.clientapp import ClientApp
from small_app import LIMITS, MODEL, NODES, ask, ask_securely, assert_mean, grid_of, secured, step
from wire_grid import WireGrid

import secure_agg as sa
from secure_agg.flower import SecureGrid, SecureMod, _grid

COUNT, LOSS = 987_654_321_987, 0.123456789012345
OWN = {"w": np.array([1.1, 2.2, 3.3], np.float32), "b": np.array([[4.4, 5.5]])}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def found_in(grid):
    forms = {
        "count": [varint(COUNT), varint(2 * COUNT), struct.pack("<q", COUNT)[:5], b"%d" % COUNT],
        "loss": [struct.pack("<d", LOSS), str(LOSS).encode()[:12]],
        **{key: [x.tobytes()[:8], x.astype(float).tobytes()[:8]] for key, x in OWN.items()},
    }
    forms["count"].append(struct.pack("<d", COUNT))
    forms["loss"].append(struct.pack("<q", round(LOSS * 2**32))[:6])
    data = b"".join(grid.replies)
    return {name for name, spellings in forms.items() if any(x in data for x in spellings)}


@pytest.mark.parametrize(
    ("kind", "private"), [("train", {"count", "loss", "w", "b"}), ("evaluate", {"count", "loss"})]
)
def test_no_reply_holds_an_array_a_count_or_a_metric(kind, private):
    app = {"train": lambda *_: OWN, "metrics": lambda _: {"num-examples": COUNT, "loss": LOSS}}
    plain, secure = grid_of(**app), secured(**app)
    ask(plain, kind)
    contents, _ = ask_securely(secure, kind, max_weight=2**40, whole_weights=True)
    assert contents[2]["metrics"]["num-examples"] == COUNT
    assert found_in(plain) == private
    assert found_in(secure) == set()


def sums_of_metrics(monkeypatch, accuracies, counts):
    """All that the server unmasks of the metrics in an evaluation, as sums by part and slot."""
    rounds = []

    def watched(*arguments, **options):
        rounds.append(sa.ServerRound(*arguments, **options))
        return rounds[-1]

    def metrics(node):
        return {"num-examples": counts[node - 2], "accuracy": accuracies[node - 2]}

    monkeypatch.setattr(_grid, "ServerRound", watched)
    ask_securely(secured(metrics=metrics), "evaluate", max_weight=500)
    return {part: x * sum(counts) for part, x in rounds[0].result.value["metrics"].items()}


def test_the_same_mean_of_a_metric_gives_the_server_the_same_sums(monkeypatch):
    counts = [100, 400, 100, 400]
    one = sums_of_metrics(monkeypatch, [0.5, 1.0, 0.5, 0.5], counts)
    other = sums_of_metrics(monkeypatch, [0.5, 0.75, 0.5, 0.75], counts)
    del one["spoilt"], other["spoilt"]  # They are random.
    np.testing.assert_equal(one, other)


def test_the_sums_of_a_nan_metric_are_no_multiples_of_the_nodes_count(monkeypatch):
    case = [np.nan, 0.3, 0.7, 0.9], [137, 411, 59, 290]
    flags = [round(sums_of_metrics(monkeypatch, *case)["spoilt"][0]) for _ in range(5)]
    assert any(flag % 137 for flag in flags)


@pytest.mark.parametrize("dtype", ["int8", "bool", "float16"])
def test_a_broadcast_cannot_change_the_approved_rounding(dtype, monkeypatch):
    def lying(*arguments, broadcast, **options):
        arrays = {key: x.astype(dtype) for key, x in broadcast["arrays"].items()}
        broadcast |= {"arrays": arrays, "dtypes": dict.fromkeys(arrays, dtype)}
        return sa.ServerRound(*arguments, broadcast=broadcast, **options)

    monkeypatch.setattr(_grid, "ServerRound", lying)
    policy = sa.Policy(terms=[sa.Terms(MODEL, mean=True, **LIMITS)])
    contents, _ = ask_securely(secured(policy, train=lambda node, _: step(node, MODEL)))
    assert_mean(contents, NODES)


@pytest.mark.parametrize("kind", ["train", "train.more", "evaluate"])
def test_without_the_wrapper_the_app_does_not_run(kind):
    grid = grid_of(SecureMod(allow=["query"]))
    contents, errors = ask(grid, kind)
    assert not contents and not grid.calls
    assert all("SecureGrid" in errors[node] for node in NODES)


def test_without_the_mod_the_strategy_gets_no_single_reply():
    contents, errors = ask_securely(grid_of(), "evaluate")
    assert not contents
    assert all("put SecureMod" in errors[node] for node in NODES)


@pytest.mark.parametrize(
    ("allow", "passing"),
    [([], []), ("query", ["query", "query.a"]), (["query.a"], ["query.a"])],
)
def test_other_types_pass_only_if_allowed(allow, passing):
    for kind in ("query", "query.a"):
        grid = grid_of(SecureMod(allow=allow))
        contents, errors = ask_securely(grid, kind)
        if kind in passing:
            assert contents[4]["metrics"]["loss"] == 0.25
        else:
            assert not contents and not grid.calls
            assert "allow=" in errors[4]


@pytest.mark.parametrize("kind", ["train", "evaluate", "train.more"])
def test_training_cannot_be_allowed(kind):
    with pytest.raises(sa.InputError, match="never answered in the clear"):
        SecureMod(allow=[kind])


@pytest.mark.parametrize("kind", [ValueError, sa.InputError, sa.ProtocolError, None])
def test_an_apps_error_stays_on_the_node(kind, caplog):
    app = ClientApp(mods=[SecureMod()])

    @app.train()
    def train(message, context):
        if kind:
            raise kind("patient Meier")
        return Message(Error(2, "patient Meier"), reply_to=message)

    grid = WireGrid(lambda: app, NODES)
    contents, errors = ask_securely(grid)
    assert not contents and len(errors) == len(NODES)
    assert b"Meier" not in b"".join(grid.replies)
    assert "patient Meier" in caplog.text


def test_every_misfit_gets_the_same_words():
    def train(node, arrays):
        misfits = {2: [777.0] * 3, 3: [np.nan] * 3, 4: [1.0] * 5}
        arrays = step(node, arrays)
        return arrays | {"w": np.float32(misfits[node])} if node in misfits else arrays

    def metrics(node):
        counts = {5: 777, 6: -1, 7: [1, 2]}
        return {"loss": 1 / node} | ({} if node == 8 else {"num-examples": counts.get(node, 1)})

    _, errors = ask_securely(secured(nodes=range(2, 9), train=train, metrics=metrics))
    assert list(errors.values()) == 7 * [
        "secure-agg: the node refused: it failed, or its input does not fit the round"
    ]


def test_under_privacy_not_even_the_names_of_metrics_are_sent():
    def metrics(node):
        return {"num-examples": 1, "has-measles": 1}

    grid = secured(sa.Policy(min_bound=1), metrics=metrics)
    contents, _ = ask(SecureGrid(grid, l2_bound=9, privacy=sa.Privacy(5, 1e-5)))
    assert len(contents) == len(NODES)
    assert b"measles" not in b"".join(grid.replies)


def test_a_misspelt_setting_is_refused(caplog):
    nodes = range(2, 8)
    grid = secured(nodes=nodes, configs={2: {"secure-agg-rooster": "roster.toml"}})
    assert_mean(ask_securely(grid)[0], nodes[1:])
    assert "secure-agg-rooster" in caplog.text
