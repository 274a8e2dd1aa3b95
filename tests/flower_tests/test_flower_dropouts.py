"""Nodes that are not sampled, fail, fall silent, answer nonsense or lose their state."""

import copy
import json
import random

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg
from small_app import (
    LIMITS,
    MODEL,
    arrays_in,
    ask,
    ask_securely,
    assert_mean,
    grid_of,
    record,
    secured,
    step,
)

from secure_agg.flower import SecureGrid, SecureMod

SIX = range(2, 8)
UPLOAD = 3


def altering(change, exchange, nodes=(2,)):
    """A grid on which these nodes' replies in one exchange are replaced."""
    secure = SecureMod()

    def mod(message, context, call_next):
        reply = secure(message, context, call_next)
        if context.node_id in nodes and grid.exchanges == exchange:
            return Message(change(dict(reply.content["secure-agg"])), reply_to=message)
        return reply

    grid = grid_of(mod, nodes=SIX)
    return grid


def with_fields(**fields):
    return lambda own: RecordDict({"secure-agg": ConfigRecord(own | fields)})


def test_a_sample_is_the_cohort():
    def run(grid):
        random.seed(3)
        strategy = FedAvg(fraction_train=0.5, fraction_evaluate=0)
        return arrays_in(strategy.start(grid, record(MODEL), num_rounds=2).arrays)

    plain, secure = grid_of(nodes=range(2, 10)), secured(nodes=range(2, 10))
    expected, found = run(plain), run(SecureGrid(secure, **LIMITS))
    assert sorted(secure.calls) == sorted(plain.calls) and len(plain.calls) == 8
    np.testing.assert_allclose(found["w"], expected["w"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("exchange", [1, 2, 3, 4])
@pytest.mark.parametrize("how", ["silent", "failed"])
def test_a_node_that_leaves_is_in_the_mean_only_if_it_uploaded(how, exchange):
    grid = altering(lambda _: Error(1, "out of\x1b memory"), exchange if how == "failed" else 0)
    grid.silent = lambda node, at: how == "silent" and node == 2 and at >= exchange
    contents, errors = ask_securely(grid)
    assert_mean(contents, SIX if exchange > UPLOAD else SIX[1:])
    reason = "it did not answer in time" if how == "silent" else "out of? memory"
    assert errors == ({} if exchange > UPLOAD else {2: reason})


@pytest.mark.parametrize("exchange", [1, 2, 3, 4])
def test_too_few_survivors_fail_the_round_and_not_the_run(exchange):
    grid = secured()
    grid.silent = lambda node, at: node > 2 and at == exchange
    result = FedAvg(fraction_evaluate=0).start(SecureGrid(grid, **LIMITS), record(MODEL), 2)
    expected = FedAvg(fraction_evaluate=0).start(grid_of(), record(MODEL), 1)
    assert list(result.train_metrics_clientapp) == [2]
    np.testing.assert_allclose(result.arrays["w"].numpy(), expected.arrays["w"].numpy(), atol=1e-5)


@pytest.mark.parametrize("nodes", [[2], [2, 3]])
def test_too_small_a_sample_is_not_asked(nodes):
    grid = secured(nodes=nodes)
    contents, errors = ask_securely(grid)
    assert not contents and not grid.calls and list(errors) == nodes


def test_require_all():
    grid = secured(nodes=SIX)
    grid.silent = lambda node, at: node == 2 and at == UPLOAD
    assert not ask_securely(grid, require_all=True)[0]
    assert grid.exchanges == UPLOAD


def test_the_timeout_reaches_every_exchange():
    grid, timeouts = secured(), []
    send = grid.send_and_receive
    grid.send_and_receive = lambda messages, timeout: timeouts.append(timeout) or send(messages)
    FedAvg(fraction_evaluate=0).start(SecureGrid(grid, **LIMITS), record(MODEL), 1, timeout=7)
    assert timeouts == [7] * 4


@pytest.mark.parametrize("exchange", [1, 2, 3, 4])
@pytest.mark.parametrize(
    "change",
    [
        lambda _: RecordDict({"secure-agg": MetricRecord({"letter": 1})}),
        with_fields(letter=["text"]),
        lambda own: with_fields(letter=own["letter"][:-9])(own),
    ],
    ids=["record", "type", "cut"],
)
def test_a_malformed_reply_drops_only_its_node(change, exchange):
    contents, _ = ask_securely(altering(change, exchange))
    assert_mean(contents, SIX if exchange > UPLOAD else SIX[1:])


@pytest.mark.parametrize("exchange", [1, 2, 4])
def test_a_layout_outside_the_upload_changes_nothing(exchange):
    layout = json.dumps(["other", None, []])
    assert_mean(ask_securely(altering(with_fields(layout=layout), exchange))[0], SIX)


@pytest.mark.parametrize(
    "layout",
    [7, "[" * 9999, '["a", {"b": 1, "c": 2}, []]', '["a", null, []]'],
    ids=["number", "deep", "table", "other"],
)
def test_a_malformed_layout_drops_only_its_node(layout):
    change = with_fields(layout=layout, **{"left-out": [1, 2]})
    assert_mean(ask_securely(altering(change, UPLOAD))[0], SIX[1:])


@pytest.mark.parametrize(
    "layout",
    [["a", ["m", "n"], [["a", "x", None]]], ["a", ["m", "n"], [["m", "x", 129]]]],
    ids=["clash", "long"],
)
def test_a_malformed_layout_from_all_fails_only_the_round(layout):
    contents, errors = ask_securely(altering(with_fields(layout=json.dumps(layout)), UPLOAD, SIX))
    assert not contents
    assert "malformed" in errors[2]


@pytest.mark.parametrize(("folder", "exchange"), [(False, 1), (False, 3), (True, 2), (True, 3)])
def test_a_stale_state_costs_a_node_at_most_that_round(folder, exchange, tmp_path):
    grid = secured(nodes=SIX, configs={2: {"secure-agg-state": str(tmp_path)} if folder else {}})
    grid.forgets = lambda node, at: node == 2 and at == exchange
    secure = SecureGrid(grid, **LIMITS)
    assert_mean(ask(secure)[0], SIX if exchange == UPLOAD else SIX[1:])
    assert_mean(ask(secure)[0], SIX)


def test_with_a_state_folder_a_stale_node_never_masks_a_second_value(tmp_path):
    secure, letters, noise = SecureMod(), [], iter(range(99))

    def twice(message, context, call_next):
        if context.node_id == 2 and grid.exchanges == UPLOAD:
            replies = [secure(message, x, call_next) for x in (copy.deepcopy(context), context)]
            letters.extend(reply.content["secure-agg"]["letter"] for reply in replies)
            return replies[0]
        return secure(message, context, call_next)

    grid = grid_of(
        twice,
        nodes=SIX,
        train=lambda node, arrays: step(node + (next(noise) if node == 2 else 0), arrays),
        configs={2: {"secure-agg-state": str(tmp_path)}},
    )
    contents, _ = ask_securely(grid)
    assert letters[0] == letters[1]
    assert grid.calls.count(("train", 2)) == 1
    assert_mean(contents, SIX)


@pytest.mark.parametrize("exchange", [1, 2, 4])
def test_with_a_state_folder_a_message_may_arrive_twice(exchange, tmp_path):
    secure = SecureMod()

    def twice(message, context, call_next):
        if context.node_id == 2 and grid.exchanges == exchange:
            secure(message, context, call_next)
        return secure(message, context, call_next)

    grid = grid_of(twice, configs={2: {"secure-agg-state": str(tmp_path)}}, nodes=SIX)
    assert_mean(ask_securely(grid)[0], SIX)
