"""Given the same random bytes, each protocol sends exactly the frozen messages."""

import dataclasses
import io
import json
import os

import pytest

import secure_agg as sa
from secure_agg._records.record import RoundRecord
from secure_agg.protocols import AGGREGATOR, Context
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.parties import SERVER
from wire_vectors import load, read_identity, read_layout

PROTOCOLS = {kind.name: kind for kind in (sa.Pairwise, sa.TwoServer, sa.Paillier)}
TRANSCRIPTS = ["pairwise_complete", "pairwise_sparse", "pairwise_active", "two_server", "paillier"]


def play(given, random):
    """Runs a transcript's round. `random` holds each party's source, by its number."""
    protocol = PROTOCOLS[given["protocol"]](**given["settings"])
    layout = read_layout(given["layout"])
    fields = {k: bytes.fromhex(v) if isinstance(v, str) else v for k, v in given["context"].items()}
    context = Context(protocol.description, len(given["inputs"]), layout, **fields)
    identities = {int(party): read_identity(x) for party, x in given["identities"].items()}
    store = KeyStore({p: x.public for p, x in identities.items()}, identities.values())
    keys = {party: store.keyring(party, source) for party, source in random.items()}

    server, parties, messages = protocol.server(context, keys[SERVER]), {}, []
    for client, numbers in enumerate(given["inputs"]):
        vector = [s.ring.from_ints(part) for s, part in zip(layout, numbers, strict=True)]
        parties[client] = protocol.client(context, keys[client], vector.copy)
    if protocol.uses_aggregator:
        parties[AGGREGATOR] = protocol.aggregator(context, keys[AGGREGATOR], RoundRecord())

    def exchange(party, request):
        reply = parties[party].receive(request)
        for sender, recipient, message in ((SERVER, party, request), (party, SERVER, reply)):
            parts = {"header": message.header.hex(), "payload": message.payload.hex()}
            messages.append({"stage": server.stage, "from": sender, "to": recipient, **parts})
        if (follow_up := server.receive(party, reply)) is not None:
            exchange(AGGREGATOR, follow_up)

    while server.total is None:
        for party in sorted(server.waiting - set(given["silent"].get(server.stage, []))):
            exchange(party, server.request(party))
        server.advance()
    return {
        "description": protocol.description,
        "context_hash": context.digest.hex(),
        "messages": messages,
        "included": list(server.included),
        "total": [s.ring.to_ints(lanes) for s, lanes in zip(layout, server.total, strict=True)],
    }


def tapes(given):
    return {int(p): io.BytesIO(bytes.fromhex("".join(x))) for p, x in given["random"].items()}


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_a_round_repeats_its_transcript(name):
    given, expected = load(name)["given"], load(name)["expected"]
    sources = tapes(given)
    found = play(given, {party: tape.read for party, tape in sources.items()})
    for message, frozen in zip(found["messages"], expected["messages"], strict=True):
        assert message == frozen
    assert found == expected
    assert not any(tape.read() for tape in sources.values())
    for index, segment in enumerate(given["layout"]):
        columns = zip(*(given["inputs"][c][index] for c in found["included"]), strict=True)
        assert found["total"][index] == [sum(column) % segment["modulus"] for column in columns]


def test_a_transcripts_paillier_key_serves_no_other_round():
    given = load("paillier")["given"]
    fixed = play(given, {party: tape.read for party, tape in tapes(given).items()})
    fresh = play(given, dict.fromkeys(tapes(given)))
    assert fresh["messages"][0] != fixed["messages"][0]
    assert fresh["total"] == fixed["total"]


def test_a_keyring_draws_from_the_operating_system_by_default(monkeypatch):
    keyring = KeyStore().keyring(0)
    monkeypatch.setattr(os, "urandom", lambda size: b"x" * size)
    assert keyring.random(3) == b"xxx"


@pytest.mark.parametrize("kind", PROTOCOLS.values())
def test_every_setting_of_a_protocol_and_its_subclasses_is_agreed_on(kind):
    extended = dataclasses.make_dataclass(
        "Extended", [("more", int, 7)], bases=(kind,), frozen=True
    )
    for protocol in (kind(), extended()):
        assert json.loads(protocol.description)[2] == dataclasses.asdict(protocol)
