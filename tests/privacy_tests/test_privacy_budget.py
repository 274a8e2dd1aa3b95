"""A member's own account, which the server cannot overspend."""

import collections

import numpy as np
import pytest

import secure_agg as sa
from deployment import Deployment
from private_rounds import CASES, MODEL, NAMES, WEIGHTS, carry, computation_of

BUDGET = {"epsilon": 2, "delta": 1e-5}
VALUE = np.full(4, 0.1)


def floats(epsilon=2, **privacy):
    return sa.Terms(VALUE, mean=True, l2_bound=1, privacy=sa.Privacy(epsilon, 1e-5, **privacy))


class Members:
    """Only ann has a budget. Every round starts them all anew, from their folders."""

    def __init__(self, folder):
        self.folder, self.calls = folder, collections.Counter()

    def run(self, terms, approved=None, **carrying):
        def member(name, **options):
            def callback(_):
                self.calls[name] += 1
                return VALUE if terms.mean else 1

            policy = sa.Policy(min_bound=1)
            if name == "ann":
                policy = sa.Policy(terms=approved, **BUDGET)
                options["state"] = self.folder / name
            return sa.ClientRound(name, callback, policy=policy, **options)

        return carry(sa.ServerRound(terms, NAMES), member, **carrying)

    def refuse(self, terms, words, approved=None):
        before = self.calls["ann"]
        with pytest.raises(sa.ProtocolError, match=words):
            self.run(terms, approved)
        assert self.calls["ann"] == before


@pytest.fixture
def members(tmp_path):
    return Members(tmp_path)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (sa.Terms(0), "no noise"),
        (sa.Terms(VALUE, mean=True, l2_bound=1, bits=16), "no noise"),
        (floats(2.1), "too little noise"),
        (floats(max_corrupt=0), "too little noise.* 4 honest"),
        (sa.Terms(0, privacy=sa.Privacy(1, 1e-5, sensitivity=1)), "only in approved terms"),
    ],
)
def test_a_refusal_comes_before_the_callback_and_costs_nothing(terms, words, members):
    members.refuse(terms, words)
    assert members.run(floats()).report.included == NAMES


def test_approval_does_not_lift_the_budget(members):
    members.refuse(sa.Terms(0), "no noise", approved=[sa.Terms(0)])
    members.refuse(floats(3), "too little noise", approved=[floats(3)])


def test_a_sensitivity_is_accepted_as_approved_and_no_lower(members):
    right, lower = (sa.Terms(0, privacy=sa.Privacy(2, 1e-5, sensitivity=x)) for x in (3, 1))
    members.refuse(lower, "not approved", approved=[right])
    assert members.run(right, approved=[right]).report.included == NAMES
    members.refuse(right, "past this member's privacy budget", approved=[right])


def test_too_low_a_floor_of_survivors(members, monkeypatch):
    """This server does not raise its protocol's floor to what the noise is sized for."""
    monkeypatch.setattr("secure_agg_crypto.rounds.arrays.least_survivors", lambda *_: 0)
    members.refuse(floats(), "floor of survivors is too low")


@pytest.mark.parametrize("saved", [False, True], ids=["running", "saved"])
def test_the_budget_lasts_for_its_rounds_across_restarts(saved, members):
    for _ in range(3):
        assert members.run(floats(rounds=3), saved=saved).report.included == NAMES
    members.refuse(floats(rounds=3), "past this member's privacy budget")


def test_rounds_of_different_terms_add_up(members):
    members.run(floats(rounds=2))
    members.refuse(floats(1.9), "past this member's privacy budget")
    for _ in range(2):
        members.run(floats(1.99, rounds=4))
    members.refuse(floats(rounds=4), "past this member's privacy budget")


def test_a_round_that_fails_after_the_upload_counts(members):
    with pytest.raises(sa.TooFewClientsError):
        members.run(floats(), silent=lambda name: name == "eve" and members.calls["ann"])
    assert members.calls["ann"] == 1
    members.refuse(floats(), "past this member's privacy budget")


def test_a_round_that_fails_before_the_upload_does_not(members):
    with pytest.raises(sa.TooFewClientsError):
        members.run(floats(), silent=lambda name: name == "eve")
    assert members.run(floats()).report.included == NAMES


def test_a_budget_needs_a_folder_and_a_delta():
    with pytest.raises(sa.InputError, match="state="):
        sa.ClientRound("ann", pytest.fail, policy=sa.Policy(**BUDGET))
    with pytest.raises(sa.InputError, match="both epsilon and delta"):
        sa.Policy(epsilon=1)


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_between_machines_a_restarted_member_remembers(protocol, tmp_path):
    terms = floats(rounds=2, max_dropout=0.2)
    with Deployment(tmp_path, NAMES) as five:
        server = five.server(protocol=protocol, timeout=60)
        five.aggregator()
        for name in NAMES[1:]:
            five.join(name, VALUE)

        def one_round():
            with five.client("ann", policy=sa.Policy(**BUDGET)) as ann:
                run = five.threads.submit(ann.run, lambda _: VALUE, rounds=1)
                return server.aggregate(terms).report, run.exception()

        for _ in range(2):
            report, error = one_round()
            assert (report.included, error) == (NAMES, None)
        report, error = one_round()
        assert isinstance(error, sa.ProtocolError)
        assert report.dropped == ("ann",)
        assert "past this member's privacy budget" in report.reasons["ann"]


@pytest.mark.parametrize(
    ("name", "rounds", "words"), [("private updates", 1, "past this"), ("bits", 0, "no noise")]
)
def test_a_computation_is_held_to_the_budget(name, rounds, words, tmp_path):
    case, policy = CASES[name], sa.Policy(epsilon=3, delta=1e-5)
    computation = computation_of(case)
    digest = sa.computation_digest(computation)
    with Deployment(tmp_path, NAMES) as five:
        server = five.server(timeout=60)
        runs = [
            five.threads.submit(five.client(x, policy=policy).run_computations, tuple(own), digest)
            for x, *own in zip(NAMES, case.values, WEIGHTS, strict=True)
        ]
        for _ in range(rounds):
            assert server.run(computation, MODEL, None, None).report.included == NAMES
        with pytest.raises(sa.TooFewClientsError) as ended:
            server.run(computation, MODEL, None, None)
        assert words in " ".join(ended.value.__notes__)
        server.close()
        assert any(words in str(run.exception()) for run in runs)
