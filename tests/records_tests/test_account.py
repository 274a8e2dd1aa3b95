"""The costs in a member's record: their one order, their damage, and the work of reading them."""

import contextlib
import json
import math
import shutil
import sqlite3

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS, Deployment
from private_rounds import carry
from secure_agg._records import record as records
from secure_agg._records.entries import Entries
from support import ROOT

THREE = ("north", "south", "west")


def counts(epsilon, name="", **privacy):
    privacy = sa.Privacy(epsilon, 1e-6, sensitivity=100, **privacy)
    return sa.Terms(np.int64([0]), name=name, privacy=privacy)


def run(terms, folder, epsilon=None):
    budget = {"epsilon": epsilon, "delta": 1e-6} if epsilon else {}

    def member(name):
        own = {"policy": sa.Policy(terms=[terms], **budget), "state": folder}
        return sa.ClientRound(name, lambda _: np.int64([1]), **own if name == "north" else {})

    return carry(sa.ServerRound(terms, THREE), member)


def sql(folder, statement, *parameters):
    with contextlib.closing(sqlite3.connect(folder / "rounds.sqlite")) as db, db:
        return db.execute(statement, parameters).fetchall()


def spent(cli, folder):
    return json.loads(cli("log", "--state", folder, "--json").out)[-1]["spent"]


def room(epsilon, order):
    return epsilon - math.log(1 - 1 / order) + math.log(1e-6 * order) / (order - 1)


@pytest.fixture
def stored(tmp_path):
    """Release 0.2 recorded one upload in a cohort of three, and counted no corrupt client."""
    return shutil.copytree(ROOT / "tests/fixtures/v2", tmp_path / "v2")


def test_the_first_order_stays(tmp_path, cli):
    order = max(range(2, 257), key=lambda a: room(1, a) / a)
    first = run(counts(1, rounds=4), tmp_path, 1).report
    with pytest.raises(sa.ProtocolError, match="past this member's privacy budget"):
        run(counts(6), tmp_path, 8)  # At the best order, the two would cost under 6.1.
    second = run(counts(3), tmp_path, 8).report
    divergence = sum(order * 100**2 / (2 * x.noise_std**2 * 2 / 3) for x in (first, second))
    shown = spent(cli, tmp_path)
    assert shown["budget_order"] == order
    assert shown["budget_epsilon"] == pytest.approx(divergence - room(0, order), 1e-3)
    assert shown["epsilon"] < 3.1 < shown["budget_epsilon"]
    assert f"at its fixed order of {order}" in cli("log", "--state", tmp_path).out


def test_rounds_from_before_the_budget_count_and_fix_no_order(tmp_path, cli):
    terms = counts(2, rounds=3)
    run(terms, tmp_path)
    assert spent(cli, tmp_path)["budget_order"] is None
    for _ in range(2):
        run(terms, tmp_path, 2)
    with pytest.raises(sa.ProtocolError, match="past this member's privacy budget"):
        run(terms, tmp_path, 2)


def test_a_cost_of_release_02_is_counted_anew(stored, cli):
    def epsilon(honest):
        m = honest * 7.1982927322387695
        return min(
            a / (2 * m) + min((2 * a + 5) / (4 * m**2), 3 / (2 * m)) - room(0, a)
            for a in range(2, 257)
        )

    assert epsilon(3) == pytest.approx(1, 1e-3)
    assert spent(cli, stored)["epsilon"] == pytest.approx(epsilon(2))
    with pytest.raises(sa.ProtocolError, match="past this member's privacy budget"):
        run(counts(0.1), stored, 1.2)
    assert sql(stored, "PRAGMA user_version") == [(4,)]
    sql(stored, "DELETE FROM spending_total")
    sql(
        stored,
        """UPDATE texts SET text = replace(text, '"max_corrupt": 0.2}', '"max_corrupt": 0}')""",
    )
    assert spent(cli, stored)["epsilon"] == pytest.approx(epsilon(3))
    run(counts(0.1), stored, 1.2)


def test_a_computations_cost_of_release_02_is_counted_anew(stored, cli):
    under_terms = spent(cli, stored)["epsilon"]
    about = """UPDATE texts SET text = '{"computation": "00"}' WHERE text LIKE '{"like"%'"""
    sql(stored, about)
    assert (spent(cli, stored)["computations"], spent(cli, stored)["epsilon"]) == (1, under_terms)


def test_a_record_of_version_3_keeps_its_order_and_its_total(tmp_path, cli):
    folder, terms = (
        shutil.copytree(ROOT / "tests/fixtures/v3", tmp_path / "v3"),
        counts(1, rounds=2),
    )
    assert spent(cli, folder)["budget_order"] == max(range(2, 257), key=lambda a: room(1, a) / a)
    run(terms, folder, 1)
    with pytest.raises(sa.ProtocolError, match="past this member's privacy budget"):
        run(terms, folder, 1)


def test_migration_keeps_every_row_and_counts_the_kept_answers(stored):
    tables = "answered", "released", "answers", "texts", "rounds", "spending"
    before = [sql(stored, f"SELECT * FROM {table}") for table in tables]
    records.RoundRecord(stored).close()
    assert [sql(stored, f"SELECT * FROM {table}") for table in tables] == before
    assert sql(stored, "SELECT size FROM kept") == [(sum(len(row[2]) for row in before[2]),)]


DAMAGE = [None, 7, b"\xff", "", "{", "[]", "{}", "null", "[" * 5000, {"extra": 1}]
DAMAGE += [{"variance": x} for x in (0, -1, "1", None, math.nan, math.inf, 10**400)]
DAMAGE += [{"l2": 1e300}, {"survivors": 1.5}, {"corrupt": -1}, {"delta": 2}, {"enforced": "no"}]


@pytest.mark.parametrize("migrated", [False, True])
@pytest.mark.parametrize("damage", [*DAMAGE, {"mechanism": "laplace"}], ids=lambda x: str(x)[:20])
def test_a_cost_that_cannot_be_read_is_an_error(damage, migrated, stored, cli):
    if migrated:
        with contextlib.closing(records.RoundRecord(stored)) as record:
            Entries(record).spent()
    words = "mechanism 'laplace'" if "laplace" in str(damage) else "damaged"
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(sql(stored, "SELECT noise FROM spending")[0][0]) | damage)
    sql(stored, "UPDATE spending SET noise = ?", damage)
    assert cli("log", "--state", stored).refuses(words)
    with pytest.raises(sa.InputError, match=words):
        run(counts(1), stored, 100)


def test_a_damaged_total_is_counted_again_and_a_damaged_order_is_an_error(tmp_path):
    run(counts(1), tmp_path, 1)
    assert json.loads(sql(tmp_path, "SELECT noise FROM spending")[0][0])["mechanism"] == "skellam"
    sql(tmp_path, "UPDATE spending_total SET total = replace(total, '0.', '0.000')")
    with pytest.raises(sa.ProtocolError, match="past this member's privacy budget"):
        run(counts(0.5), tmp_path, 1)
    sql(tmp_path, "UPDATE budget SET renyi_order = 1")
    with pytest.raises(sa.InputError, match="damaged"):
        run(counts(0.5), tmp_path, 1)


def lengthen(folder, rounds):
    """Adds so many copies of the first round, and as many refusals of each later name."""
    copies = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rounds}) "
    for statement in (
        "INSERT INTO answered SELECT hex(randomblob(16)) FROM n",
        "INSERT INTO released (round, size) SELECT hex(randomblob(16)), 1 FROM n",
        "INSERT INTO answers SELECT id, 0, x'00' FROM released WHERE request IS NULL",
        "INSERT INTO rounds (round, role, name, input_hash, uploaded) "
        "SELECT i, role, name, input_hash, uploaded FROM n, rounds WHERE id = 1",
        "INSERT INTO rounds (round, role, name) SELECT i, 'client', 'long' FROM n",
        "INSERT INTO spending SELECT entry, noise FROM n, spending WHERE spending.rowid = 1",
    ):
        sql(folder, copies + statement)


@pytest.mark.parametrize("transport", ["links", "own"])
def test_a_rounds_work_does_not_grow_with_the_record(transport, tmp_path, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    def work(name):
        terms = counts(1, name)
        options = {"policy": sa.Policy(terms=[terms], epsilon=1e4, delta=1e-6)}
        setting = {"protocol": "two-server"}

        def member(name):
            files = {"roster": four.roster, "key": four.key(name)}
            if name == "agg":
                return sa.AggregatorRound(**files)
            return sa.ClientRound(name, lambda _: np.int64([1]), **files, **options)

        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            if transport == "own":
                setting |= {"roster": four.roster, "key": four.key("hub")}
                result = carry(sa.ServerRound(terms, CLIENTS, **setting), member)
            else:
                with four.server(**setting) as server:
                    runs = [four.aggregator()]
                    for client in [four.client(x, **options) for x in CLIENTS]:
                        runs.append(four.threads.submit(client.run, lambda _: np.int64([1])))
                    result = server.aggregate(terms)
                for ended in runs:
                    ended.result(60)
            with contextlib.closing(records.RoundRecord(tmp_path / "ann.key.state")) as record:
                assert Entries(record).spent().order
        assert result.report.included == CLIENTS
        return len(steps)

    with Deployment(tmp_path) as four:
        work("first")
        short = work("short")
        for folder in tmp_path.glob("*.state"):
            lengthen(folder, 2000)
        work("counts the added rows")
        assert 1000 < work("long") < short + 1000  # A scan of any one table takes several thousand.
