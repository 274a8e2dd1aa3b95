"""`protocol="prio3"` on each transport, with a client that skips its own check."""

import json
import shutil
from pathlib import Path

import federated_language as fl
import numpy as np
import pandas as pd
import pytest

import carrier
import collected
import secure_agg as sa
from deployment import CLIENTS, read_until
from http_tests.served import Served
from secure_agg._http import client as http
from secure_agg._parties.collected.sharing import ServedCollection
from support import ROOT

FAILED = "its proof failed"
TERMS = sa.Terms(np.zeros(3, int), name="May", max_input=8)
UNNAMED = sa.Terms(np.zeros(3, int), max_input=8)
VALUES = {name: np.array([2**i, 0, 8]) for i, name in enumerate(CLIENTS)}
PRIO3 = "--protocol", "prio3"


@pytest.fixture
def cheats(monkeypatch):
    """The numbers of the clients whose first value is one past its bound."""
    numbers, honest = set(), sa.Prio3.client

    def client(self, context, keys, load):
        def altered():
            vector = load()
            if keys.party in numbers:
                vector[0][0] = context.claims[0].largest + 1
            return vector

        return honest(self, context, keys, altered)

    monkeypatch.setattr(sa.Prio3, "client", client)
    return numbers


def lacks_only_bob(result):
    report = result.report
    assert (report.included, report.dropped) == (("ann", "cat", "dan"), ("bob",))
    return result.value.tolist() == [13, 0, 24] and FAILED in report.reasons["bob"]


def test_a_simulation_and_its_floors(cheats):
    values, options = list(VALUES.values()), {"max_input": 8, "protocol": "prio3"}
    assert sa.secure_mean(values, **options).value.tolist() == [3.75, 0, 8]
    cheats.add(1)
    result = sa.secure_sum(values, **options)
    assert (result.value.tolist(), list(result.report.reasons)) == ([13, 0, 24], [1])
    assert FAILED in result.report.reasons[1]
    assert sa.secure_mean(values, **options).value.tolist() == [13 / 3, 0, 8]
    with pytest.raises(sa.TooFewClientsError, match=FAILED):
        sa.secure_sum(values, max_input=8, protocol=sa.Prio3(min_clients=4))


def test_the_sum_outgrows_a_narrow_dtype():
    result = sa.secure_sum([np.uint8([255, 0, 1])] * 3, protocol="prio3", max_input=255)
    assert result.value.tolist() == [765, 0, 3]


def test_labels_booleans_and_excluded_floats(cheats):
    like = {"n": pd.Series(0, list("abc")), "ok": True, "lr": 0.5}
    counts = [{"c": 1}, {"a": 5}, {"c": 2, "a": 3}, {"b": 4}]
    cheats.add(1)
    values = [like | {"n": pd.Series(x)} for x in counts]
    options = {"max_input": {"n": 5}, "exclude": ["lr"], "protocol": "prio3"}
    total = sa.secure_sum(values, like=like, **options).labelled
    assert (total["n"].to_dict(), total["ok"]) == ({"a": 3, "b": 4, "c": 3}, 3)


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def in_two_steps(x):
    first = fl.federated_secure_sum(x, 8)
    scaled = x * fl.federated_broadcast(first)
    return fl.federated_secure_sum(scaled, 127), fl.federated_secure_sum(x, 9)


def test_a_computation(cheats):
    with sa.context(protocol="prio3"):
        assert in_two_steps([1, 2, 4, 8]) == (225, 15)
        cheats.add(1)
        assert in_two_steps([1, 2, 4, 8]) == (169, 13)


def test_a_computation_between_machines(deployment, cheats):
    cheats.add(1)
    server, digest = deployment.server(protocol="prio3"), sa.computation_digest(in_two_steps)
    deployment.aggregator()
    for i, name in enumerate(CLIENTS):
        deployment.threads.submit(deployment.client(name).run_computations, 2**i, digest)
    result = server.run(in_two_steps, None)
    assert (result.value, FAILED in result.report.reasons["bob"]) == ((169, 13), True)


def test_between_machines(deployment, cheats):
    server = deployment.server(protocol="prio3", timeout=60)
    deployment.aggregator()
    runs = {name: deployment.join(name, value) for name, value in VALUES.items()}
    assert server.aggregate(UNNAMED).value.tolist() == [15, 0, 32]
    sample = server.aggregate(UNNAMED, clients=["ann", "cat", "dan"])
    assert sample.value.tolist() == [13, 0, 24]
    cheats.add(1)
    assert lacks_only_bob(server.aggregate(UNNAMED))
    assert any(x.startswith("bob dropped") and FAILED in x for x in deployment.log.lines)
    for options in ({"require_all": True}, {"clients": CLIENTS[:3]}):
        with pytest.raises(sa.TooFewClientsError, match=f"bob: .*{FAILED}"):
            server.aggregate(UNNAMED, **options)
    server.close()
    assert [outcome.included for outcome in runs["bob"].result()] == [True, False, False, False]


@pytest.mark.parametrize("restart", [False, True], ids=["running", "saved"])
def test_on_ones_own_transport(tmp_path, cheats, restart):
    keys, (cheat, *others) = carrier.make_keys(tmp_path), carrier.NAMES
    cheats.add(0)
    result = carrier.Parties("prio3", keys, tmp_path, restart).finish()
    assert carrier.is_sum_of(result, others)
    assert FAILED in result.report.reasons[cheat]
    cheats.update([1, 2, 3])
    with pytest.raises(sa.TooFewClientsError, match=FAILED):
        carrier.Parties("prio3", keys, tmp_path, restart).finish()


def test_a_collection_says_who_was_rejected_despite_a_receipt(deployment, cheats):
    parties = collected.Parties(deployment, TERMS, protocol="prio3")
    cheats.add(1)
    assert lacks_only_bob(parties.collect(VALUES))
    assert any(x.startswith("bob dropped") and FAILED in x for x in deployment.log.lines)
    signed = ServedCollection(TERMS, **parties.files("hub"), protocol="prio3").signed_result()
    assert list(signed.fields["contributors"]) == ["ann", "cat", "dan"]
    assert (signed.fields["absent"], list(signed.fields["rejected"])) == (["bob"], ["bob"])


def test_only_the_last_replacement_is_judged(deployment, cheats):
    parties = collected.Parties(deployment, TERMS, protocol="prio3")
    cheats.add(0)
    for name in ("ann", "bob"):
        parties.open().add(parties.submit(name, np.array([7, 7, 7])))
    cheats.symmetric_difference_update([0, 1])
    for name, value in VALUES.items():
        parties.open().add(parties.submit(name, value, replace=name in ("ann", "bob")))
    assert lacks_only_bob(parties.finish())


def test_a_collections_floor_holds_after_rejects(deployment, cheats):
    parties = collected.Parties(deployment, TERMS, protocol="prio3")
    cheats.add(1)
    with pytest.raises(sa.TooFewClientsError, match=f"bob: .*{FAILED}"):
        parties.collect({name: VALUES[name] for name in CLIENTS[:3]})
    with pytest.raises(sa.TooFewClientsError, match=FAILED):
        parties.open().request()
    assert not any(line.startswith("dan dropped") for line in deployment.log.lines)


def test_a_collection_over_http(deployment, cheats, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = Served(deployment, TERMS, protocol="prio3").listen()
    cheats.add(1)
    for name, value in VALUES.items():
        served.send(name, served.submit(name, value))
    served.collection.close()
    served.visit(served.url)
    assert lacks_only_bob(served.collection.result)
    shared = http.fetch_result(served.url, served.agreement("ann"), timeout=30)
    assert shared.value.tolist() == [13, 0, 24]
    assert FAILED in shared.evidence.fields["rejected"]["bob"]
    with pytest.raises(sa.ProtocolError, match="only with the clients that are in it"):
        http.fetch_result(served.url, served.agreement("bob"), timeout=30)


def test_stored_submissions_and_releases_still_give_their_sum(tmp_path):
    """Each client gave the age 40 and the vote [0, 1, 0], but west voted twice."""
    keys = shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1")
    stored = ROOT / "tests/fixtures/prio3"
    terms, roster = sa.Terms.load(stored / "vote.toml"), stored / "roster.toml"
    for visit in ("stored", "new"):
        own = {"roster": roster, "state": tmp_path / visit}
        collection = sa.Collection(terms, key=keys / "hub.key", protocol=sa.Prio3(2), **own)
        for path in stored.glob("*.submission"):
            collection.add(path.read_bytes())
        collection.close()
        for path in sorted(stored.glob("*.release")):
            reply = path.read_bytes()
            if visit == "new":
                aggregator = {"roster": roster, "key": keys / "auditor.key"}
                reply = sa.release(terms, collection.request(), **aggregator)
            collection.receive(reply)
        assert collection.result.value == {"vote": [0, 2, 0], "age": 80}
        assert FAILED in collection.result.report.reasons["west"]


@pytest.fixture
def files(cli, deployment):
    TERMS.save("t.toml")
    for name, value in VALUES.items():
        np.save(name, value)
    return [f"{name}.npy" for name in CLIENTS]


def test_sum_and_simulate(cli, files):
    assert json.loads(cli("sum", *files, "--max-input", 8, *PRIO3).out) == [15, 0, 32]
    sizes = "--clients", 5, "--values", 50, "--dropout", 0.2
    shown = json.loads(cli("simulate", *sizes, "--max-input", 3, *PRIO3, "--json").out)
    assert (shown["max_error"], shown["bits_per_value"] > 2 * 128) == (0, True)


def test_serve_join_and_aggregator(deployment, files, cheats):
    cheats.add(1)
    options = "--terms", "t.toml", "--out", "s.npy", "--report", "r.json", "--timeout", 60, *PRIO3
    server = deployment.command("serve", "hub", *options)
    others = [deployment.command("aggregator", "agg", "--state", "state")]
    others.append(deployment.command("join", "ann", "ann.npy"))
    read_until(server, "listening")
    for name in CLIENTS[1:]:
        deployment.join(name, VALUES[name])
    assert FAILED in read_until(server, "bob dropped")
    assert [process.wait(60) for process in (server, *others)] == [0, 0, 0]
    assert np.load("s.npy").tolist() == [13, 0, 24]
    assert FAILED in json.loads(Path("r.json").read_text())["reasons"]["bob"]


def test_submit_collect_and_release(cli, files, cheats):
    def run(verb, name, *more):
        own = "--roster", "roster.toml", "--key", f"{name}.key", "--terms", "t.toml"
        return cli(verb, *own, *more)

    def collect(*more):
        return run("collect", "hub", "--out", "s.npy", "--report", "r.json", *PRIO3, *more)

    cheats.add(1)
    for name in CLIENTS:
        assert run("submit", name, f"{name}.npy", "--out", f"{name}.sub", *PRIO3).status == 0
    done = collect(*(f"{name}.sub" for name in CLIENTS))
    assert Path("bob.sub.receipt.json").exists()
    for visit in ("first", "second"):
        assert done.status == 4
        assert run("release", "agg", "--out", visit, "s.npy.request").status == 0
        done = collect(visit)
        (line,) = (x for x in done.err.splitlines() if FAILED in x)
        assert "bob dropped" in line
    assert (done.status, np.load("s.npy").tolist()) == (0, [13, 0, 24])
    assert "included: ann, cat, dan" in done.err
    assert FAILED in json.loads(Path("r.json").read_text())["reasons"]["bob"]
    (signed,) = Path().glob("s.npy.*json")
    shown = cli("log", "--roster", "roster.toml", "--verify", signed).out
    assert f"rejected:     bob: the aggregator rejected it: {FAILED}" in shown
