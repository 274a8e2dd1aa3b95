"""What `protocol="prio3"` cannot do is refused by name, before anybody computes or uploads."""

import federated_language as fl
import numpy as np
import pytest

import collected
import released
import secure_agg as sa
from deployment import CLIENTS

each_release, release_02 = released.each_release, released.release_02
TERMS = sa.Terms(0, name="May", max_input=8)
NOISE = sa.Privacy(1, 1e-6, sensitivity=1)
UNPROVABLE = {
    "floats": ({"n": 0, "w": 0.0}, {"max_input": 1, "float_bound": 1}, r"floats, and value\['w'\]"),
    "unbounded": (0, {}, "unbounded"),
    "modular": (0, {"modulus": 7}, "a sum under modulus"),
    "bitwidth": (0, {"bitwidth": 7}, "bitwidth"),
    "weights": (0, {"mean": True, "max_weight": 5}, "weighted inputs"),
    "privacy": (0, {"max_input": 1, "privacy": NOISE}, "leave out privacy"),
    "large": (np.zeros(2**17 + 1, int), {"max_input": 2**32 - 1}, "limit .* is 4,194,304"),
    "total": ([0, 0], {"max_input": 2, "max_total": 2}, "max_total only with max_input=1"),
}


@pytest.mark.parametrize(("like", "options", "words"), UNPROVABLE.values(), ids=UNPROVABLE)
def test_terms_that_cannot_be_proved(deployment, like, options, words):
    terms = sa.Terms(like, name="May", **options)
    parties = collected.Parties(deployment, terms, protocol="prio3")
    server = deployment.server(protocol="prio3", timeout=5)  # Nobody connects.
    simulate = sa.secure_mean if terms.mean else sa.secure_sum
    weights = [[1] * 3] * terms.mean
    for start in (
        lambda: simulate([pytest.fail] * 3, *weights, terms=terms, protocol="prio3"),
        lambda: server.aggregate(terms),
        lambda: server.aggregate(terms, clients=3),
        lambda: sa.ServerRound(terms, CLIENTS, protocol="prio3", **parties.files("hub")),
        parties.open,
        lambda: parties.submit("ann", like),
    ):
        with pytest.raises(sa.InputError, match=words) as caught:
            start()
        assert "prio3" in str(caught.value)


@pytest.mark.parametrize(
    ("dtype", "aggregate", "words"),
    [
        (np.float32, lambda x: sa.federated_secure_mean(x, float_bound=1), "floats"),
        (np.int32, lambda x: sa.federated_secure_modular_sum(x, 7), "modulus"),
        (np.int32, lambda x: fl.federated_secure_sum_bitwidth(x, 7), "bitwidth"),
    ],
)
def test_computations_that_cannot_be_proved(dtype, aggregate, words):
    computation = fl.federated_computation(aggregate, fl.FederatedType(dtype, fl.CLIENTS))
    with sa.context(protocol="prio3"), pytest.raises(sa.InputError, match=f"prio3 .*{words}"):
        computation([dtype(1)] * 3)


def test_the_command_line_names_its_flags(cli, deployment):
    np.save("n.npy", [1])
    prio3, own = ("--protocol", "prio3"), ("--roster", "roster.toml", "--key", "hub.key")
    assert cli("sum", *["n.npy"] * 3, *prio3).refuses("prio3", "--max-input")
    assert cli("simulate", "--clients", 3, "--values", 5, *prio3).refuses("prio3", "floats")
    files = "--like", "n.npy", "--out", "s.npy"
    served = cli("serve", *own, "--listen", "127.0.0.1:0", *files, *prio3)
    assert (served.status, "--max-input" in served.err) == (2, True)


def test_an_older_roster_must_first_allow_it(cli, deployment):
    parties = collected.Parties(deployment, TERMS, protocol="prio3")
    text = deployment.roster.read_text()
    deployment.roster.write_text(text.replace('"prio3"', '"pairwise"'))
    for start in (
        lambda: deployment.server(protocol="prio3").aggregate(TERMS),
        lambda: sa.ServerRound(TERMS, CLIENTS, protocol="prio3", **parties.files("hub")),
        parties.open,
        lambda: parties.submit("ann", 1),
    ):
        with pytest.raises(sa.InputError, match="roster does not allow the protocol .?prio3"):
            start()
    cli("roster", "--from", "roster.toml", "--out", "roster.toml", "--allow-protocol", "prio3")
    assert parties.collect(dict.fromkeys(CLIENTS, 2)).value == 8


def test_it_needs_a_roster_with_an_aggregator(cli, deployment):
    with pytest.raises(sa.InputError, match="prio3.* needs a roster"):
        sa.ServerRound(TERMS, CLIENTS, protocol="prio3")
    cli("roster", "--from", "roster.toml", "--out", "roster.toml", "--remove", "agg")
    with pytest.raises(sa.InputError, match="prio3 protocol needs an aggregator"):
        collected.Parties(deployment, TERMS, protocol="prio3").open()


def test_a_member_with_a_budget_refuses_its_exact_sum(deployment):
    parties = collected.Parties(deployment, TERMS, protocol="prio3")
    with pytest.raises(sa.ProtocolError, match="privacy"):
        parties.submit("ann", 1, policy=sa.Policy(terms=[TERMS], epsilon=1, delta=1e-6))


OLD_PARTY = """
import sys
import secure_agg as sa

address, name = sys.argv[1:]
if name == "agg":
    sa.Aggregator("roster.toml", "agg.key", address).run()
else:
    sa.Client("roster.toml", f"{name}.key", address).run(lambda _: print("asked"))
"""


@pytest.fixture
def old(deployment, each_release, tmp_path):
    (script := tmp_path / "old.py").write_text(OLD_PARTY)
    run = each_release.run
    return lambda name: deployment.threads.submit(
        run, script, deployment.address, name, cwd=tmp_path
    )


def test_a_released_client_is_too_old_and_the_others_are_summed(deployment, old):
    server, ann = deployment.server(protocol="prio3", timeout=100), old("ann")
    deployment.aggregator()
    for name in CLIENTS[1:]:
        deployment.join(name, 2)
    result = server.aggregate(TERMS)
    assert (result.value, "too old for the prio3" in result.report.reasons["ann"]) == (6, True)
    server.close()
    assert ann.result() == ""


@pytest.mark.parametrize("early", [True, False], ids=["there already", "late"])
def test_a_released_aggregator_is_too_old(deployment, old, early):
    server, runs, computed = deployment.server(protocol="prio3", timeout=100), [], []

    def value(name):
        computed.append(name)
        if name == "ann":
            runs.append(old("agg"))
        return 1

    if early:
        runs.append(old("agg"))
        deployment.log.wait_for("agg joined")
    for name in CLIENTS:
        deployment.join(name, lambda _, name=name: value(name))
    with pytest.raises(sa.ProtocolError, match="aggregator.* too old for the prio3 protocol"):
        server.aggregate(TERMS)
    server.close()
    runs[0].result()
    assert len(computed) == (0 if early else len(CLIENTS))


def test_release_0_2_refuses_a_carried_round(deployment, release_02, tmp_path):
    own = {"roster": deployment.roster, "key": deployment.key("hub")}
    server = sa.ServerRound(TERMS, CLIENTS, protocol="prio3", **own)
    (script := tmp_path / "old.py").write_text(
        "import secure_agg as sa\n"
        "aggregator = sa.AggregatorRound(roster='roster.toml', key='agg.key')\n"
        f"aggregator.answer({dict(server.requests())['agg']!r})"
    )
    with pytest.raises(AssertionError, match="unknown protocol 'prio3'"):
        release_02.run(script, cwd=tmp_path)
