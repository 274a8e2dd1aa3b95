"""Sampled records between machines, on a caller's own transport, and in collections."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import carrier
import collected
import released
import secure_agg as sa
from deployment import CLIENTS
from sampled_rounds import Site, assert_sum_of, sites, terms

each_release = released.each_release
PLAN = terms(np.zeros(4), 0.5)
APPROVAL = sa.Policy(terms=[PLAN])


@pytest.mark.parametrize("protocol", ["pairwise", "two-server", "all-or-nothing"])
def test_between_machines_each_round_samples_afresh_at_its_model(protocol, deployment):
    def gradients(own):
        def callback(model):
            made.append(Site(own.rows - model["w"]))
            return made[-1]

        return callback

    made, server = [], deployment.server(protocol=protocol, timeout=60)
    deployment.aggregator()
    for name, own in zip(CLIENTS, sites(4, 100), strict=True):
        deployment.threads.submit(deployment.client(name, policy=APPROVAL).run, gradients(own))
    for step in range(2):
        result = server.aggregate(PLAN, broadcast={"w": np.full(4, step / 2)})
        assert_sum_of(result, made[-4:])
    assert len({site.sample.tobytes() for site in made}) == 8


class Carried(carrier.Parties):
    def __init__(self, *arguments, **options):
        self.sites = dict(zip(carrier.NAMES, sites(6, 100), strict=True))
        super().__init__(*arguments, **options)

    def value(self, name, broadcast):
        return self.sites[name]

    def client(self, name, **options):
        return super().client(name, policy=APPROVAL, **options)


@pytest.mark.parametrize("kind", [x for x in carrier.KINDS if x != "prio3"])  # It refuses noise.
def test_a_client_that_is_resumed_for_each_message_samples_once(kind, tmp_path):
    parties = Carried(kind, carrier.make_keys(tmp_path), tmp_path / "state", restart=True)
    server = parties.server(PLAN)
    while server.result is None:
        for name, request in server.requests():
            before = parties.saved[name][-1:]
            server.receive(name, reply := parties.answer(name, request))
            if name == "ann":
                assert parties.members[name].answer(request) == reply
                for snapshot in before:
                    assert parties.client(name, saved=snapshot).answer(request) == reply
        server.advance()
    assert_sum_of(server.result, parties.sites.values())
    assert parties.calls == dict.fromkeys(carrier.NAMES, 1)
    assert [len(site.chunks) for site in parties.sites.values()] == [1] * 6


def test_a_function_that_fails_midway_gives_no_second_try():
    def values(indices):
        calls.append(indices)
        return np.zeros((len(indices), 4)) if len(calls) != 2 else 1 / 0

    parties, calls = Carried("no roster", None), []
    parties.sites["ann"] = sa.Records(2000, values)
    server = parties.server(PLAN)
    with pytest.raises(ZeroDivisionError):
        parties.finish(server)
    with pytest.raises(sa.ProtocolError):
        parties.members["ann"].answer(dict(server.requests())["ann"])
    assert len(calls) == 2


@pytest.mark.parametrize("protocol", collected.PROTOCOLS)
def test_a_collection_and_a_resubmission(protocol, deployment, caplog):
    parties = collected.Parties(deployment, terms(np.zeros(4), 0.5, name="May"), protocol=protocol)
    values = dict(zip(CLIENTS, sites(4), strict=True))
    assert parties.submit("ann", values["ann"]) == parties.submit("ann", values["ann"])
    assert "only their count is compared" in caplog.text
    with pytest.raises(sa.InputError, match="already submitted another value"):
        parties.submit("ann", sa.Records(41, pytest.fail))
    assert_sum_of(parties.collect(values), values.values())
    assert len(values["ann"].chunks) == 1


def test_a_collection_matches_keys_in_any_order(deployment):
    def plan(keys):
        return terms({key: np.zeros(sizes[key]) for key in keys}, name="May")

    def values(indices):
        return {"b": np.tile([0, 0.6], (len(indices), 1)), "a": np.full((len(indices), 1), -0.8)}

    sizes = {"a": 1, "b": 2}
    parties = collected.Parties(deployment, plan("ba"))
    for name, keys in zip(CLIENTS, ["ab", "ba"] * 2, strict=True):
        parties.open().add(parties.submit(name, sa.Records(5, values), terms=plan(keys)))
    total = parties.finish().value
    assert [*total["a"], *total["b"]] == pytest.approx([-16, 0, 12], abs=0.2)


def test_a_replacement_is_charged_again_and_a_resubmission_is_not(deployment, cli):
    def spent():
        shown = cli("log", "--state", f"{deployment.key('ann')}.state", "--json").out
        return json.loads(shown)[-1]["spent"]["epsilon"]

    parties = collected.Parties(deployment, terms(np.zeros(4), 0.5, 2, rounds=2, name="May"))
    policy, (site,) = sa.Policy(epsilon=2, delta=1e-5), sites(1, 100)
    first, once = parties.submit("ann", site, policy=policy), spent()
    assert (parties.submit("ann", site, policy=policy), spent()) == (first, once)
    assert parties.submit("ann", site, policy=policy, replace=True) != first
    assert once < 1.9 < spent() <= 2
    with pytest.raises(sa.ProtocolError, match="past this member's privacy budget"):
        parties.submit("ann", site, policy=policy, replace=True)
    assert len({chunk.tobytes() for chunk in site.chunks}) == len(site.chunks) == 2


def test_a_released_member_is_too_old_and_a_released_aggregator_is_not(each_release, deployment):
    def start(role, name):
        where = deployment.roster, deployment.key(name), deployment.address
        script = Path(__file__).with_name("records_old_party.py")
        return deployment.threads.submit(each_release.run, script, role, *where)

    plan = terms(np.zeros(4), 0.5, max_dropout=0.25)
    server, clients = deployment.server(protocol="two-server", timeout=60), sites(3)
    member, aggregator = start("member", "dan"), start("aggregator", "agg")
    for name, site in zip(CLIENTS, clients, strict=False):
        own = deployment.client(name, policy=sa.Policy(terms=[plan]))
        deployment.threads.submit(own.run, lambda _, site=site: site)
    result = server.aggregate(plan)
    assert_sum_of(result, clients)
    assert re.search("too old for .*sampled records", result.report.reasons["dan"])
    server.close()
    assert member.result().strip() == "0"
    aggregator.result()
