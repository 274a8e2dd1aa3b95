"""What a protocol declares is true of it, and is all that other code goes by."""

import dataclasses

import numpy as np
import pytest

import secure_agg as sa
from deployment import Deployment
from private_rounds import NAMES, carry
from secure_agg.protocols import Protocol
from secure_agg.testing import check_protocol
from secure_agg_crypto.rounds import cohort


@pytest.mark.parametrize(
    "protocol",
    [sa.Pairwise(), sa.Pairwise(active=True), sa.TwoServer(), sa.Paillier(2048), sa.Prio3()],
    ids=repr,
)
@pytest.mark.parametrize("clients", [3, 5, 10, 40])
def test_just_as_many_clients_are_needed_as_declared(protocol, clients):
    needed = protocol.settle(clients).clients_needed(clients)

    def total(staying):
        gone = dict.fromkeys(range(staying, clients), "before_upload")
        return sa.secure_sum([1] * clients, max_input=1, protocol=protocol, dropouts=gone).value

    assert total(needed) == needed
    with pytest.raises(sa.TooFewClientsError):
        total(needed - 1)


@dataclasses.dataclass(frozen=True)
class Undeclared(Protocol):
    """A plugin that says nothing of itself."""

    name = "pairwise"  # Which the roster allows.
    min_clients: int = 3

    def client(self, context, keys, load):
        return sa.Pairwise(active=True).settle(context.clients).client(context, keys, load)

    def server(self, context, keys):
        return sa.Pairwise(active=True).settle(context.clients).server(context, keys)


@dataclasses.dataclass(frozen=True)
class Declared(Undeclared):
    floor_enforcer = "clients"


def test_a_budget_trusts_a_plugin_only_with_a_floor_that_it_declares(tmp_path, monkeypatch):
    terms = sa.Terms(np.zeros(4), l2_bound=1, privacy=sa.Privacy(1, 1e-5))
    with Deployment(tmp_path, NAMES) as five:

        def run(kind):
            monkeypatch.setattr(cohort, "protocol_class", lambda _: kind)
            own = {"roster": five.roster, "policy": sa.Policy(epsilon=9, delta=1e-5)}
            hub = {"roster": five.roster, "key": five.key("hub")}
            return carry(
                sa.ServerRound(terms, NAMES, protocol=kind(), **hub),
                lambda x: sa.ClientRound(x, lambda _: np.zeros(4), key=five.key(x), **own),
            )

        assert run(Declared).report.included == NAMES
        with pytest.raises(sa.ProtocolError, match="leaves the floor of survivors to the server"):
            run(Undeclared)


def test_a_protocol_needs_a_roster_unless_it_says_otherwise(monkeypatch):
    monkeypatch.setattr(cohort, "protocol_class", lambda _: Undeclared)
    with pytest.raises(sa.InputError, match="need a roster"):
        sa.ServerRound(sa.Terms(0), NAMES, protocol=Undeclared())


@dataclasses.dataclass(frozen=True)
class Derived(sa.Pairwise):
    """It inherits the claim to need no roster."""

    name = "derived"


def test_with_no_roster_a_server_cannot_make_a_member_load_a_plugin(monkeypatch):
    with monkeypatch.context() as lying:
        lying.setattr(cohort.Cohort, "accept", lambda *_: Derived().settle(len(NAMES)))
        server = sa.ServerRound(sa.Terms(0), NAMES, protocol=Derived())
    loaded = []
    monkeypatch.setattr(cohort, "protocol_class", lambda name: loaded.append(name) or Derived)
    name, request = next(iter(server.requests()))
    with pytest.raises(sa.ProtocolError, match="with no roster there is only pairwise"):
        sa.ClientRound(name, lambda _: 1).answer(request)
    assert not loaded


@pytest.mark.parametrize(
    ("declared", "fault"),
    [
        ({"floor_enforcer": "client"}, "floor_enforcer must be"),
        ({"floor_enforcer": "aggregator"}, "floor_enforcer must be"),
        ({"speaks_once": True}, "asked more than once"),
        ({"clients_needed": lambda self, clients: 2}, "there is no sum"),
    ],
)
def test_check_protocol_finds_a_false_declaration(declared, fault):
    with pytest.raises(AssertionError, match=f"declared abilities.*{fault}"):
        check_protocol(type("Boasting", (sa.Pairwise,), declared)(), clients=3)
