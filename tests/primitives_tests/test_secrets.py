"""No secret shows in a repr, a log or an exception."""

import copy
import logging
import os
import pickle
import traceback

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa
from deployment import Deployment
from roles import ACTIVE, Parties
from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.protocols.with_aggregator.paillier import _server_key


def spellings(secret):
    return [secret.hex()[:16], repr(secret)[2:18], str(int.from_bytes(secret))[:16]]


PRIVATE = 987654
PROTOCOLS = ACTIVE, sa.TwoServer(), sa.Paillier(2048)
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS, ids=repr)


@pytest.fixture
def drawn(monkeypatch):
    """Everything that the operating system's generator gives during a test."""
    draws, urandom = [], os.urandom

    def recording(size):
        draws.append(draw := urandom(size))
        return draw

    monkeypatch.setattr(os, "urandom", recording)
    return draws


def check_no_secret_in(text, drawn):
    secrets = [secret for secret in drawn if len(secret) == 32]
    assert len(secrets) > 10
    assert not [word for secret in secrets for word in spellings(secret) if word in text]
    assert str(_server_key(2048)._p)[:16] not in text


@pytest.mark.parametrize("protocol", [*PROTOCOLS, sa.Prio3()], ids=repr)
def test_parties_log_no_secret_and_no_input(protocol, drawn, tmp_path, caplog):
    inputs = {name: PRIVATE * 1000 + i for i, name in enumerate(["ann", "bob", "cat", "dan"])}
    beyond = PRIVATE * 10**6
    with (
        Deployment(tmp_path, [*inputs, "eve"]) as parties,
        caplog.at_level(logging.DEBUG),
        caplog.at_level(logging.DEBUG, "secure_agg"),
    ):
        parties.aggregator()
        runs = [parties.join(name, value) for name, value in inputs.items()]
        refused = parties.join("eve", beyond)
        with parties.server(protocol=protocol) as server:
            assert server.sum(like=0, max_input=10**9).value == sum(inputs.values())
        assert all(run.result()[0].included for run in runs)
        assert isinstance(refused.exception(), sa.InputError)
    for line in ("ann joined", "connected to hub", "taking part", "eve dropped", "1: included"):
        assert line in caplog.text
    check_no_secret_in(caplog.text, drawn)
    assert str(PRIVATE) not in caplog.text


@each_protocol
def test_roles_and_keys_print_no_secret(protocol, drawn):
    run = Parties(protocol)
    run.finish()
    identity = Identity.generate("ann")
    holders = [run.server, *run.parties.values(), run.keys, run.keys.keyring(0), identity]
    holders += [identity.box_key, identity.signing_key, run.keys.keyring(0).box(1)]
    holders += [*run.replies.values(), _server_key(2048)]
    check_no_secret_in("".join(f"{holder!r} {holder}" for holder in holders), drawn)


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_a_secret_key_never_leaves_its_owner(duplicate):
    for holder in (Identity.generate("ann"), KeyStore(), KeyStore().keyring(0)):
        with pytest.raises(sa.InputError, match="stays with its owner"):
            duplicate(holder)


def test_a_key_store_holds_only_its_own_secrets():
    ann, bob = Identity.generate("ann"), Identity.generate("bob")
    store = KeyStore({0: ann.public, 1: bob.public}, [ann])
    assert ann.public.verify_key.verifies(b"text", store.keyring(0).sign(b"text"))
    with pytest.raises(sa.InputError, match="client 1 is not held here"):
        store.keyring(1).sign(b"text")


def federated(values):
    computation = fl.federated_computation(
        lambda x: fl.federated_secure_sum(x, 9), fl.FederatedType(np.int16, fl.CLIENTS)
    )
    with sa.context():
        computation(values)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sa.secure_sum([1, 2, PRIVATE], max_input=9),
        lambda: sa.secure_sum([1.0, 2.0, float(PRIVATE)], float_bound=9),
        lambda: sa.secure_sum([1, 2, str(PRIVATE)]),
        lambda: sa.secure_sum([1, 2, PRIVATE], like=np.int8(0)),
        lambda: sa.secure_sum([np.float16(1), 2, PRIVATE], float_bound=9),
        lambda: sa.secure_sum({"a": PRIVATE}),
        lambda: sa.secure_mean([1, 2, 3], [1, 1, PRIVATE], max_weight=9),
        lambda: federated([1, 2, PRIVATE]),
        lambda: federated(PRIVATE),
    ],
)
def test_errors_quote_no_private_value(call):
    with pytest.raises(sa.InputError) as caught:
        call()
    assert str(PRIVATE) not in "".join(traceback.format_exception(caught.value))
    assert str(PRIVATE) not in repr(sa.Weighted(PRIVATE, PRIVATE))
