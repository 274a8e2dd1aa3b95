"""Given the same random bytes, each protocol sends exactly the frozen messages."""

import dataclasses
import hashlib
import hmac
import io
import itertools
import json
import os
import struct

import nacl.public
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

import secure_agg as sa
from roles import memory_record
from secure_agg import prio3
from secure_agg.protocols import AGGREGATOR, Context
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.context import Claim
from secure_agg_crypto.vectors.packing import unpack
from wire_vectors import load, read_identity, read_layout

KINDS = sa.Pairwise, sa.TwoServer, sa.Paillier, sa.AllOrNothing, sa.Prio3
PROTOCOLS = {kind.name: kind for kind in KINDS}
TRANSCRIPTS = ["pairwise_complete", "pairwise_sparse", "pairwise_active", "two_server", "paillier"]
TRANSCRIPTS += ["all_or_nothing", "prio3"]


def play(given, random):
    """Runs a transcript's round. `random` holds each party's source, by its number."""
    protocol = PROTOCOLS[given["protocol"]](**given["settings"])
    layout = read_layout(given["layout"])
    fields = {k: bytes.fromhex(v) if isinstance(v, str) else v for k, v in given["context"].items()}
    fields["claims"] = tuple(Claim(*claim) for claim in given.get("claims", ()))
    context = Context(protocol.description, len(given["inputs"]), layout, **fields)
    identities = {int(party): read_identity(x) for party, x in given["identities"].items()}
    store = KeyStore({p: x.public for p, x in identities.items()}, identities.values())
    keys = {party: store.keyring(party, source) for party, source in random.items()}

    server, parties, messages = protocol.server(context, keys[SERVER]), {}, []
    for client, numbers in enumerate(given["inputs"]):
        vector = [s.ring.from_ints(part) for s, part in zip(layout, numbers, strict=True)]
        parties[client] = protocol.client(context, keys[client], vector.copy)
    if protocol.uses_aggregator:
        parties[AGGREGATOR] = protocol.aggregator(context, keys[AGGREGATOR], memory_record())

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


def encoded(*fields):
    parts = (x if isinstance(x, bytes) else str(x).encode() for x in fields)
    return b"".join(len(part).to_bytes(8) + part for part in parts)


def mask_of(key, index, modulus, length):
    """A segment of one block, as the vectors' README defines it."""
    bits, exact = (modulus - 1).bit_length(), modulus.bit_count() == 1
    lane = next(size for size in (1, 2, 4, 8, 16) if 8 * size >= bits + (not exact))
    values, draws = [], itertools.count()
    while missing := length - len(values):
        counter = modes.CTR(struct.pack(">4I", index, 0, next(draws), 2))
        stream = Cipher(algorithms.AES(key), counter).encryptor()
        lanes = (stream.update(bytes(lane)) for _ in range(2 * missing + 16))
        drawn = (int.from_bytes(x, "little") % 2**bits for x in lanes)
        values += [x for x in drawn if x < modulus][:missing]
    return values


def test_the_all_or_nothing_uploads_follow_from_the_readme_alone():
    given, expected = load("all_or_nothing")["given"], load("all_or_nothing")["expected"]
    c = {k: bytes.fromhex(v) if isinstance(v, str) else v for k, v in given["context"].items()}
    clients, segments = len(given["inputs"]), given["layout"]
    context = hashlib.sha256(
        encoded(
            load("labels")["CONTEXT"],
            f'["all-or-nothing", 1, {{"min_clients": {clients}}}]',
            *(c["task"], c["round"], c["run"], c["attempt"], c["roster"], clients),
            *(c["tensors"], c["computation"], c["broadcast"]),
            *(s[field] for s in segments for field in ("modulus", "length", "largest")),
        )
    ).digest()
    assert context.hex() == expected["context_hash"]

    secrets = [bytes.fromhex(given["identities"][str(i)]["box_secret"]) for i in range(clients)]
    keys, uploads = list(map(X25519PrivateKey.from_private_bytes, secrets)), given["inputs"]
    for i, j in itertools.combinations(range(clients), 2):
        public = (keys[x].public_key().public_bytes_raw() for x in (i, j))
        info = encoded("secure-agg/1/all-or-nothing/pair-mask", context, i, j, *public)
        extracted = hmac.digest(bytes(32), keys[i].exchange(keys[j].public_key()), "sha256")
        key = hmac.digest(extracted, info + b"\1", "sha256")
        for index, s in enumerate(segments):
            for at, mask in enumerate(mask_of(key, index, s["modulus"], s["length"])):
                for client, sign in ((i, 1), (j, -1)):
                    values = uploads[client][index]
                    values[at] = (values[at] + sign * mask) % s["modulus"]

    layout = read_layout(segments)
    sent = [bytes.fromhex(x["payload"]) for x in expected["messages"] if x["to"] == SERVER]
    assert uploads == [
        [s.ring.to_ints(lanes) for s, lanes in zip(layout, unpack(layout, x), strict=True)]
        for x in sent
    ]


def test_the_prio3_note_follows_from_the_manual_and_the_drafts_api():
    given, expected = load("prio3")["given"], load("prio3")["expected"]
    labels, context = load("labels"), bytes.fromhex(expected["context_hash"])
    agg, hub, client = (
        X25519PrivateKey.from_private_bytes(bytes.fromhex(given["identities"][x]["box_secret"]))
        for x in ("-2", "-1", "0")
    )
    public = (x.public_key().public_bytes_raw() for x in (agg, hub))
    info = encoded(labels["VERIFY_KEY"], context, -2, -1, *public)
    extracted = hmac.digest(bytes(32), hub.exchange(agg.public_key()), "sha256")
    key = hmac.digest(extracted, info + b"\1", "sha256")
    reports = [
        (prio3.Prio3MultihotCountVec(2, 3, max_weight=1, chunk_length=4), [False, True, False]),
        (prio3.Prio3SumVec(2, 2, max_measurement=100, chunk_length=5), [100, 0]),
    ]
    tape, shown, boxed, note = tapes(given)[0], [], [b"", b""], b""
    for vdaf, measurement in reports:
        nonce = tape.read(16)
        public_share, shares = vdaf.shard(context, measurement, nonce, tape.read(128))
        shown += nonce, public_share
        boxed = [so_far + nonce + public_share + x for so_far, x in zip(boxed, shares, strict=True)]
        verifiers = [
            vdaf.verify_init(key, context, i, nonce, public_share, shares[i])[1] for i in (0, 1)
        ]
        note += verifiers[0] + vdaf.verifier_shares_to_message(context, verifiers)

    sent = [bytes.fromhex(x["payload"]) for x in expected["messages"] if x["payload"]]
    upload, forwarded, cut = *sent[:2], 24 + 16 + 48 + len(boxed[0])
    sender = nacl.public.PublicKey(client.public_key().public_bytes_raw())
    for holder, box, content in zip((hub, agg), (upload[:cut], upload[cut:]), boxed, strict=True):
        opened = nacl.public.Box(nacl.public.PrivateKey(holder.private_bytes_raw()), sender)
        assert opened.decrypt(box)[48:] == content
    seen = hashlib.sha256(encoded(labels["SUBMISSIONS"], *shown)).digest()
    assert forwarded == upload[cut:] + seen + note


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
