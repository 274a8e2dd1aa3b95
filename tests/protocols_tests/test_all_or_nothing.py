"""All or nothing in a simulation and over a user's transport. No context gets two uploads."""

import contextlib
import itertools

import federated_language as fl
import numpy as np
import pytest

import carrier
import roles
import secure_agg as sa
from carrier import NAMES, TERMS, VALUES, is_sum_of
from secure_agg._parties import server_round
from secure_agg._parties.opened_round import RoundName
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.rounds.plan import COLLECTED

AON = "all-or-nothing"


@pytest.mark.parametrize("protocol", [AON, sa.AllOrNothing()], ids=["name", "object"])
def test_sums_and_weighted_means(protocol):
    total = sa.secure_sum(list(VALUES.values()), terms=TERMS, protocol=protocol)
    assert total.value.tolist() == sum(VALUES.values()).tolist()
    mean = sa.secure_mean([1.0, 2.0, 4.0], [1, 1, 2], 8, 2, protocol=protocol)
    assert abs(mean.value - 2.75) <= mean.report.error_bound


def test_one_absent_client_leaves_no_sum():
    with pytest.raises(sa.TooFewClientsError) as caught:
        sa.secure_sum(range(9), protocol=AON, dropouts={4: "before_upload"})
    assert (caught.value.remaining, caught.value.required) == (8, 9)


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def in_two_steps(x):
    first = fl.federated_secure_sum(x, 99)
    return first, fl.federated_secure_sum(x * fl.federated_broadcast(first), 99)


@pytest.mark.parametrize("through", ["context", "executor"])
def test_no_mask_serves_two_steps_or_calls(through, monkeypatch):
    keys, derive = [], Keyring.shared_key

    def noting(self, *arguments):
        keys.append((self.party, derive(self, *arguments)))
        return keys[-1][1]

    monkeypatch.setattr(Keyring, "shared_key", noting)
    if through == "context":
        context = sa.context(protocol=AON)
    else:
        executing = fl.framework.SyncExecutionContext(sa.executor_factory(AON))
        context = fl.framework.get_context_stack().install(executing)
    with context:
        assert [tuple(in_two_steps([1, 2, 3])) for _ in range(2)] == [(6, 36)] * 2
    assert len(keys) == len(set(keys)) == 2 * 2 * 3 * 2  # Calls, steps, clients and their peers.


def test_a_role_uploads_once_also_when_resumed():
    run = roles.Parties(sa.AllOrNothing()).reach("upload")
    run.answer(0)
    resumed = run.client(0)
    resumed.resume(run.parties[0].save())
    for role in (run.parties[0], resumed):
        with pytest.raises(sa.ProtocolError):
            role.receive(run.server.request(0))


class Parties(carrier.Parties):
    """With `drifts`, a callback never gives the same value twice."""

    drifts = False

    def __init__(self, folder, **options):
        super().__init__("pairwise", carrier.make_keys(folder), **options)

    def server(self, **options):
        return super().server(protocol=AON, **options)

    def value(self, name, broadcast):
        return VALUES[name] // 2 + self.calls[name] if self.drifts else VALUES[name]


@pytest.fixture
def parties(tmp_path):
    return Parties(tmp_path, restart=True)


def test_saved_clients_send_one_message_each(parties):
    assert is_sum_of(parties.finish())
    assert [len(parties.replied[name]) for name in NAMES] == [1] * 6


def test_a_carried_sample(parties):
    some = NAMES[1::2]
    server = sa.ServerRound(TERMS, some, protocol=AON, **parties.identity("hub"))
    assert is_sum_of(parties.finish(server), some)


def test_it_needs_a_roster_that_lists_it(parties):
    with pytest.raises(sa.InputError, match="needs a roster"):
        sa.ServerRound(TERMS, NAMES, protocol=AON)
    roster = parties.identity("hub")["roster"]
    roster.write_text(roster.read_text().replace(f'"{AON}",', ""))
    with pytest.raises(sa.InputError, match="does not allow the protocol"):
        parties.server()


def test_it_needs_two_honest_clients(parties):
    roster = parties.identity("hub")["roster"]
    roster.write_text(roster.read_text().replace("max_corrupt = 0.2", "max_corrupt = 0.9"))
    with pytest.raises(sa.InputError, match="no two honest inputs"):
        parties.server()


def test_a_restart_or_an_old_snapshot_repeats_the_upload(parties):
    parties.drifts = True
    before, request = parties.members["ann"].save(), dict(parties.server().requests())["ann"]
    client = parties.client("ann")
    upload = client.answer(request)
    for saved in (None, before, client.save(), client.save(with_reply=False)):
        assert parties.client("ann", saved=saved).answer(request) == upload
    assert parties.calls["ann"] == 1


def test_a_reopened_round_gets_no_second_upload(parties, monkeypatch):
    parties.drifts = True
    monkeypatch.setattr(server_round, "RoundName", lambda *_: RoundName(b"task", 1, b"attempt"))
    first = parties.answer("ann", dict(parties.server().requests())["ann"])
    assert parties.client("ann").answer(dict(parties.server().requests())["ann"]) == first
    other = dict(parties.server(broadcast=1).requests())["ann"]
    for saved in (None, parties.saved["ann"][-1]):
        with pytest.raises(sa.ProtocolError, match="already answered"):
            parties.client("ann", saved=saved).answer(other)
    assert parties.calls["ann"] == 1


def test_no_order_of_requests_and_snapshots_gives_two_uploads(parties):
    """The server varies what is outside the context, and tries each variant on each snapshot."""
    parties.drifts = True
    request = dict(parties.server().requests())["ann"]
    requests = [request]
    for turn, opens, previews in itertools.product(range(3), [True, False], [True, False]):
        changes = {"turn": turn, "unused": 1}
        changes |= ({} if opens else {"opens": None}) | (
            {} if previews else {"broadcast_hash": None}
        )
        requests.append(parties.forged("ann", request, lambda x, c=changes: x.header.update(c)))
    replies = {parties.answer("ann", request)}
    for saved, asked in itertools.product([None, *parties.saved["ann"]], requests):
        with contextlib.suppress(sa.ProtocolError):
            replies.add(parties.client("ann", saved=saved).answer(asked))
    assert (len(replies), parties.calls["ann"]) == (1, 1)


def test_of_two_processes_with_one_key_only_one_uploads(parties):
    request, inner = dict(parties.server().requests())["ann"], []

    def overtaken(_):
        with pytest.raises(sa.ProtocolError, match="already answered") as refused:
            parties.client("ann").answer(request)
        inner.append(refused)
        return VALUES["ann"]

    upload = parties.client("ann", overtaken).answer(request)
    assert len(inner) == 1
    assert parties.client("ann").answer(request) == upload
    assert not parties.calls


def test_a_live_round_cannot_take_a_collections_number(parties):
    def as_collection(message):
        message.header["opens"][1] = COLLECTED

    request = parties.forged("ann", dict(parties.server().requests())["ann"], as_collection)
    with pytest.raises(sa.ProtocolError, match="the round"):
        parties.answer("ann", request)
