"""The options of `Terms`, a node's `Policy`, and rosters."""

import numpy as np
import pytest
from small_app import (
    LIMITS,
    MODEL,
    NODES,
    arrays_in,
    ask,
    ask_securely,
    assert_mean,
    grid_of,
    record,
    secured,
)

import secure_agg as sa
from secure_agg._cli.keygen import keygen
from secure_agg._cli.roster import roster as write_roster
from secure_agg.flower import SecureGrid, SecureMod

CLIPPING = sa.Policy(min_bound=0.5)


def folders(tmp_path):
    return {node: {"secure-agg-state": str(tmp_path / str(node))} for node in NODES}


@pytest.mark.filterwarnings("ignore:the error bound")
@pytest.mark.parametrize(("options", "bits"), [({}, 32), ({"bits": 16}, 16)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_that_a_float_takes(dtype, options, bits):
    def uploaded(size):
        grid, model = secured(), {"w": np.ones(size, dtype)}
        contents, _ = ask_securely(grid, model=model, **options)
        assert_mean(contents, NODES, model, atol=2.0 ** (13 - bits))
        return sum(map(len, grid.replies)) / len(NODES)

    assert (uploaded(5120) - uploaded(1024)) * 8 / 4096 == pytest.approx(bits, abs=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"float_bound": {"w": 3, "b": 2}},
        {"precision_bits": 30},
        {"whole_weights": True},
        {"float_bound": None, "l2_bound": 9},
        {"like": record(MODEL)},
        {"protocol": sa.Pairwise(min_clients=4)},
    ],
    ids=lambda options: [*options][-1],
)
def test_an_option_keeps_the_mean(options):
    assert_mean(ask_securely(secured(CLIPPING), **options)[0], NODES)


def test_each_key_has_its_own_bound():
    assert not ask_securely(secured(), float_bound={"w": 1, "b": 64})[0]


def test_with_updates_the_bound_is_for_the_change():
    model = {"w": np.array([1000.0, -500.0]), "n": np.array([3])}
    grid = secured(train=lambda node, arrays: {key: x + node for key, x in arrays.items()})
    assert not ask_securely(grid, model=model, float_bound=8)[0]
    found = arrays_in(ask_securely(grid, model=model, float_bound=8, updates=True)[0][2]["arrays"])
    np.testing.assert_allclose(found["w"], model["w"] + 224 / 54, rtol=0, atol=1e-5)
    assert found["n"] == 7


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"float_bound": None, "l2_bound": 1}, [0.6, 0.8]),
        ({"float_bound": 3.5, "clip": True}, [3, 3.5]),
    ],
)
def test_clipping_needs_a_policy_and_spares_the_metrics(options, expected):
    def run(policy):
        app = {"train": lambda _, x: x, "metrics": lambda _: {"num-examples": 2, "loss": 900.0}}
        return ask_securely(secured(policy, **app), model={"w": np.array([3.0, 4.0])}, **options)

    content = run(CLIPPING)[0][2]
    np.testing.assert_allclose(content["arrays"]["w"].numpy(), expected, atol=1e-5)
    assert content["metrics"]["loss"] == 900
    assert "no policy allows" in run(None)[1][2]
    assert "below this member's min_bound" in run(sa.Policy(min_bound=5))[1][2]


def test_like_names_arrays_other_than_those_sent():
    grid = secured(train=lambda node, _: {"head": np.full(2, float(node))})
    assert not ask_securely(grid)[0]
    found = arrays_in(ask_securely(grid, like={"head": np.zeros(2)})[0][2]["arrays"])
    assert list(found) == ["head"]
    np.testing.assert_allclose(found["head"], 224 / 54, atol=1e-5)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_name_is_answered_once(repeats, tmp_path):
    grid = grid_of(SecureMod(allow_repeats=repeats), configs=folders(tmp_path))
    assert_mean(ask_securely(grid, name="census")[0], NODES)
    contents, errors = ask_securely(grid, name="census")
    assert bool(contents) == repeats
    assert repeats or "already uploaded" in errors[2]


def test_privacy_adds_the_reported_noise_and_releases_nothing_else():
    model = {"w": np.zeros(2000), "n": np.array(3)}
    grid = secured(CLIPPING, train=lambda node, x: {"w": x["w"] + node / 1000, "n": x["n"] + 1})
    secure = SecureGrid(grid, l2_bound=1, privacy=sa.Privacy(8, 1e-5))
    content = ask(secure, model=model)[0][2]
    noise = content["arrays"]["w"].numpy() - 0.0035
    assert noise.std() == pytest.approx(secure.last_report.noise_std, rel=0.15)
    assert content["arrays"]["n"].numpy() == 3
    assert dict(content["metrics"]) == {"num-examples": 1}
    assert not ask(secure, "evaluate")[0]
    assert grid.exchanges == 4


def test_noisy_counts_stay_within_their_dtype():
    model = {"n": np.array([0, 255] * 40, np.uint8)}
    grid = secured(train=lambda _, arrays: arrays)
    secure = SecureGrid(grid, max_input=255, privacy=sa.Privacy(1, 1e-5, sensitivity=2))
    found = ask(secure, model=model)[0][2]["arrays"]["n"].numpy()
    assert found.dtype == np.uint8
    assert 0 < np.abs(found.astype(int) - model["n"]).max() < 60


def test_each_array_may_have_its_own_sensitivity():
    model = {"n": np.full(50, 1000), "cents": np.full(50, 10**6)}
    privacy = sa.Privacy(1, 1e-5, sensitivity={"n": 1, "cents": 1000})
    secure = SecureGrid(secured(train=lambda _, arrays: arrays), privacy=privacy)
    found = ask(secure, model=model)[0][2]["arrays"]
    off = {key: np.abs(found[key].numpy() - model[key]).max() for key in model}
    assert off["n"] < 30 < off["cents"] < 30_000


def test_a_budget_lasts_across_rounds(tmp_path):
    policy = sa.Policy(epsilon=4.1, delta=1e-5)
    options = {"l2_bound": 9, "privacy": sa.Privacy(4, 1e-5, rounds=2)}
    grid = secured(policy, configs=folders(tmp_path))
    assert not ask_securely(grid)[0] and not ask_securely(grid, "evaluate")[0]
    assert [len(ask(SecureGrid(grid, **options))[0]) for _ in range(3)] == [4, 4, 0]
    assert len(grid.calls) == 8
    assert not ask(SecureGrid(secured(policy), **options))[0]


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("listed", [False, True])
def test_approved_terms_are_the_only_ones_answered(listed, saved, tmp_path):
    model = {str(index): x for index, x in enumerate(MODEL.values())} if listed else MODEL
    options = {"float_bound": 8, "clip": True, "max_weight": 100}
    terms = sa.Terms(list(model.values()) if listed else model, mean=True, **options)
    if saved:
        terms.save(tmp_path / "terms.toml")
        terms = sa.Terms.load(tmp_path / "terms.toml")
    grid = secured(sa.Policy(terms=[terms]))
    assert_mean(ask_securely(grid, model=model, **options)[0], NODES, model)
    assert len(ask_securely(grid, "evaluate", model, **options)[0]) == len(NODES)
    grid.calls.clear()
    for kind, change in [("train", {"float_bound": 7}), ("evaluate", {"max_weight": 9})]:
        assert "not approved" in ask_securely(grid, kind, model, **options | change)[1][2]
    assert not grid.calls


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"float_bound": 1}, "max_weight"),
        (LIMITS | {"bound": 1}, "no option 'bound'"),
        (LIMITS | {"mean": False}, "mean cannot be False"),
        (LIMITS | {"protocol": "two-server"}, "no second server"),
        (LIMITS | {"protocol": sa.Prio3()}, "no second server, which the prio3 protocol needs"),
        ({"max_weight": 9}, "floats need float_bound"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(sa.InputError, match=words):
        ask(SecureGrid(secured(), **options))


@pytest.fixture
def keyed(tmp_path):
    """The server's options, and each node's config."""
    names, roster = {node: f"site{node}" for node in range(2, 8)}, tmp_path / "roster.toml"
    for name in ("hub", *names.values()):
        keygen(name, tmp_path)
    write_roster([tmp_path / f"{x}.pub" for x in names.values()], tmp_path / "hub.pub", out=roster)
    return {"roster": roster, "key": tmp_path / "hub.key"}, {
        node: {"secure-agg-roster": str(roster), "secure-agg-key": str(tmp_path / f"{name}.key")}
        for node, name in names.items()
    }


def test_a_roster_gives_the_active_mode(keyed):
    server, configs = keyed
    grid = secured(nodes=configs, configs=configs)
    secure = SecureGrid(grid, **LIMITS, **server)
    assert_mean(ask(secure)[0], list(configs))
    assert grid.exchanges == 1 + 5
    assert secure.last_report.included == tuple(f"site{node}" for node in configs)
    grid.silent = lambda node, at: node == 2 and at >= 9
    assert_mean(ask(secure)[0], list(configs)[1:])
    assert grid.exchanges == 1 + 5 + 5


def test_a_node_with_keys_refuses_a_server_without(keyed):
    grid = secured(nodes=keyed[1], configs=keyed[1])
    contents, errors = ask_securely(grid)
    assert not contents and not grid.calls
    assert all("refused" in errors[node] for node in keyed[1])


def test_a_node_without_keys_is_left_out_of_a_roster_round(keyed):
    server, configs = keyed
    contents, errors = ask_securely(secured(nodes=range(2, 9), configs=configs), **server)
    assert_mean(contents, list(configs))
    assert "no key that is in the roster" in errors[8]
    assert not ask_securely(secured(), **server)[0]


def test_a_node_checks_max_total():
    model = {"w": np.zeros(2), "picks": np.array([True, True, False])}
    grid = secured(train=lambda node, arrays: arrays)
    assert set(ask_securely(grid, model=model, max_total=2)[0]) == set(NODES)
    assert not ask_securely(grid, model=model, max_total=1)[0]
