"""The all-or-nothing protocol, whose round is one exchange."""

import numpy as np
import pytest
from small_app import LIMITS, NODES, ask, assert_mean, grid_of, secured

import secure_agg as sa
from deployment import CLIENTS
from secure_agg.flower import SecureGrid, SecureMod

AON = "all-or-nothing"


@pytest.fixture
def configs(deployment):
    return {
        node: {
            "secure-agg-roster": str(deployment.roster),
            "secure-agg-key": str(deployment.key(x)),
        }
        for node, x in zip(NODES, CLIENTS, strict=True)
    }


@pytest.fixture
def wrap(deployment):
    own = {"roster": deployment.roster, "key": deployment.key("hub"), "protocol": AON}
    return lambda grid, **options: SecureGrid(grid, **LIMITS | own | options)


def test_a_round_is_one_exchange_and_needs_every_node(wrap, configs):
    secure = wrap(grid := secured(configs=configs))
    assert_mean(ask(secure)[0], NODES)
    assert grid.exchanges == 2  # The first asks for the names.
    grid.silent = lambda node, exchange: node == 3
    contents, errors = ask(secure)
    assert (contents, sorted(errors)) == ({}, list(NODES))


def test_it_needs_a_roster():
    with pytest.raises(sa.InputError, match="need a roster"):
        SecureGrid(secured(), protocol=AON, **LIMITS)


def test_a_round_that_gave_its_sum_is_not_run_again_in_wider_floats(wrap, configs):
    grid = secured(configs=configs, train=lambda node, x: {"w": np.float32([node, 0.1])})
    contents, _ = ask(wrap(grid), model={"w": np.zeros(2, np.float16)})
    assert sorted(contents) == list(NODES)
    assert grid.calls == [("train", node) for node in NODES]


def test_a_node_with_an_old_context_repeats_its_upload(wrap, configs):
    grid = secured(configs=configs)
    grid.forgets, send, letters = lambda *_: True, grid.send_and_receive, []

    def twice(messages, timeout=None):
        for replies in (first := send(messages), send(messages)):
            letters.append([x.content["secure-agg"].get("letter") for x in replies])
        return first

    grid.send_and_receive = twice
    assert_mean(ask(wrap(grid))[0], NODES)
    assert letters[2] == letters[3]
    assert len(grid.calls) == len(NODES)


def test_a_node_of_release_0_2_is_left_out_until_it_upgrades(wrap, configs):
    old = {3}

    def mod(message, context, call_next):
        reply = SecureMod()(message, context, call_next)
        if context.node_id in old:
            del reply.content["secure-agg"]["revision"]
        return reply

    secure = wrap(grid := grid_of(mod, configs=configs))
    contents, errors = ask(secure)
    assert_mean(contents, [2, 4, 5])
    assert errors == {3: f"its secure-agg is too old for the {AON} protocol; upgrade it"}
    contents, strict = ask(wrap(grid, require_all=True))
    assert (contents, strict[3], len(grid.calls)) == ({}, errors[3], 3)
    old.clear()
    assert_mean(ask(secure)[0], NODES)
