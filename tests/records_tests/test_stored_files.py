"""Files of format version 1, which every later release must open. Their keys guard nothing."""

import contextlib
import hashlib
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secure_agg as sa
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord
from support import ROOT

ROSTER_FINGERPRINT = "f2ea 7c32 a466 d73c b267 2a5f b7f3 4a8d 846e b350"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1")


def test_the_roster_and_public_keys_keep_their_fingerprint(stored, cli):
    shown = cli("roster", "--from", stored / "roster.toml").out
    assert f"{ROSTER_FINGERPRINT}  the whole roster" in shown
    operators = "--server", stored / "hub.pub", "--aggregator", stored / "auditor.pub"
    clients = [stored / f"{name}.pub" for name in ("north", "south", "west")]
    anew = cli("roster", *operators, "--threshold", 3, *clients).out
    assert anew.splitlines()[:5] == shown.splitlines()[:5]  # The members. It allows more protocols.
    later = ROOT / "tests/fixtures/v4/roster.toml"
    assert anew == cli("roster", "--from", later, "--allow-protocol", "prio3").out


def test_the_keys_run_the_saved_computation(stored):
    computation = sa.load_computation(stored / "computation.pb")
    digest = sa.computation_digest(computation)
    assert digest == hashlib.sha256((stored / "computation.pb").read_bytes()).hexdigest()
    roster = stored / "roster.toml"
    with (
        ThreadPoolExecutor(3) as threads,
        sa.Server(roster, stored / "hub.key", "127.0.0.1:0", timeout=60) as server,
    ):
        for name, value in (("north", 1), ("south", 2), ("west", 6)):
            secret = "correct horse" if name == "west" else None
            client = sa.Client(roster, stored / f"{name}.key", server.address, passphrase=secret)
            threads.submit(client.run_computations, (value, np.float32(value)), digest)
        assert server.run(computation).value == {"sum": 9, "modular": 4, "mean": 41 / np.float32(9)}


def test_the_round_record_still_refuses(stored):
    with contextlib.closing(RoundRecord(stored)) as record:
        assert (record.claim("00/1"), record.claim("00/2")) == (False, True)
        assert record.release("00/1/0", b"request", lambda: b"new") == b"answer"
        with pytest.raises(sa.ProtocolError, match="already released"):
            record.release("00/1/0", b"other", lambda: b"new")


def test_the_round_record_is_migrated_once_and_lists_its_old_rounds(stored):
    def version():
        with contextlib.closing(sqlite3.connect(stored / "rounds.sqlite")) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    assert version() == 1
    for _ in range(2):
        with contextlib.closing(RoundRecord(stored)) as record:
            assert [(x.round, x.role, x.outcome, x.terms) for x in Entries(record).entries()] == [
                ("00/1", "client", "answered", None),
                ("00/1/0", "aggregator", "released", None),
            ]
            assert record.has_answered("00/1")
            with pytest.raises(sa.ProtocolError, match="already released"):
                record.release("00/1/0", b"other", lambda: b"new")
        assert version() == 4


def test_a_newer_or_damaged_record_is_refused_and_left_alone(stored):
    path = stored / "rounds.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 5")
    with pytest.raises(sa.InputError, match="version 5"):
        RoundRecord(stored)
    path.write_bytes(b"not a database" * 99)
    with pytest.raises(sa.InputError, match="cannot use the round record"):
        RoundRecord(stored)
    assert path.read_bytes() == b"not a database" * 99
