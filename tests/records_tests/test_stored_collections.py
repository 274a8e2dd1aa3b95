"""The files of collections, and a round record of version 4. Every later release opens them.

In "May", under two-server, and "June", under all-or-nothing, the clients gave 1, 2 and 4 times
`{"cases": [1, 10], "cost": 0.25}`. The open collections lack west. The record is north's.
"""

import contextlib
import hashlib
import json
import shutil

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import secure_agg as sa
from secure_agg._parties.collected.sharing import ServedCollection, result_digest
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.identity.evidence import Evidence
from secure_agg_crypto.identity.roster import Roster
from support import ROOT

PROTOCOLS = {"may": "two-server", "june": "all-or-nothing"}
NORTH = {"cases": np.int64([1, 10]), "cost": 0.25}
EVIDENCE = {"receipt": "may-north.receipt.json", "result": "may.result.json"}


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1")
    return shutil.copytree(ROOT / "tests/fixtures/v4", tmp_path / "v4")


def own(stored, name):
    return {"roster": stored / "roster.toml", "key": stored.parent / "v1" / f"{name}.key"}


def reopened(stored, month, state, kind=sa.Collection):
    terms = sa.Terms.load(stored / f"{month}.toml")
    return kind(terms, state=stored / state, protocol=PROTOCOLS[month], **own(stored, "hub"))


def released(stored, request):
    return sa.release(sa.Terms.load(stored / "may.toml"), request, **own(stored, "auditor"))


def completed(stored, month):
    collection = reopened(stored, month, "open")
    assert (collection.missing, collection.result) == (("west",), None)
    collection.add((stored / f"{month}-west.submission").read_bytes())
    collection.close()
    return collection


def is_the_sum(result):
    return (result.value["cases"].tolist(), result.value["cost"]) == ([7, 70], 1.75)


@pytest.mark.parametrize("month", PROTOCOLS)
def test_an_open_collection_takes_a_submission_and_gives_the_sum(stored, month):
    collection = completed(stored, month)
    if month == "may":
        collection.receive(released(stored, collection.request()))
    assert is_the_sum(collection.result)


def test_the_request_is_answered(stored):
    collection = completed(stored, "may")
    collection.receive(released(stored, (stored / "may.request").read_bytes()))
    assert is_the_sum(collection.result)


def test_the_release_is_taken(stored):
    collection = completed(stored, "may")
    collection.receive((stored / "may.release").read_bytes())
    assert is_the_sum(collection.result)


def test_the_closed_collection_gives_its_result_and_evidence_again(stored):
    collection = reopened(stored, "may", "closed", ServedCollection)
    assert collection.request() is None
    assert is_the_sum(collection.result)
    assert collection.signed_result().text == (stored / EVIDENCE["result"]).read_bytes()
    signed = json.loads((stored / EVIDENCE["result"]).read_bytes())
    assert signed["result"] == result_digest({"cases": np.int64([7, 70]), "cost": 1.75})
    west = hashlib.sha256((stored / "may-west.submission").read_bytes())
    assert signed["contributors"]["west"] == west.hexdigest()


@pytest.mark.parametrize("kind", EVIDENCE)
def test_the_evidence_is_signed_as_the_manual_says(stored, kind):
    text, server = (
        (stored / EVIDENCE[kind]).read_bytes(),
        Roster.load(stored / "roster.toml").server,
    )
    assert Evidence.read(text, server).kind == kind
    stated = json.loads(text)
    signature = bytes.fromhex(stated.pop("signature"))
    fields = (
        b"secure-agg/1/collection/evidence",
        json.dumps(stated, sort_keys=True, separators=",:").encode(),
    )
    signed = b"".join(len(field).to_bytes(8) + field for field in fields)
    Ed25519PublicKey.from_public_bytes(server.verify_key.raw).verify(signature, signed)


def test_the_record_holds_its_evidence(stored):
    with contextlib.closing(RoundRecord(stored)) as record:
        kept = [text for _, text in record.evidence()]
        entries = [(x.name, x.outcome) for x in Entries(record).entries()]
    assert kept == [(stored / name).read_bytes() for name in EVIDENCE.values()]
    assert entries == [("May", "included"), ("June", "submitted")]


@pytest.mark.parametrize("month", PROTOCOLS)
def test_the_record_repeats_its_submission_and_refuses_another(stored, month):
    terms = sa.Terms.load(stored / f"{month}.toml")
    north = {"state": stored, "protocol": PROTOCOLS[month], **own(stored, "north")}
    with pytest.raises(sa.InputError, match="already submitted another value"):
        sa.submit(terms, NORTH | {"cost": 0.5}, **north)
    receipt = reopened(stored, month, "open").add(sa.submit(terms, NORTH, **north))
    if month == "may":
        assert receipt == (stored / EVIDENCE["receipt"]).read_bytes()
