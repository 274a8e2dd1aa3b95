"""Members submit when they like, and the server restarts at every step."""

import json

import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from collected import PROTOCOLS, TERMS, VALUES, Parties
from deployment import CLIENTS
from secure_agg._parties.collected import submitting
from secure_agg_crypto.identity.evidence import Evidence
from secure_agg_crypto.rounds import stored


@pytest.fixture(params=PROTOCOLS)
def either(deployment, request):
    return Parties(deployment, protocol=request.param)


@pytest.fixture
def two(deployment):
    return Parties(deployment)


def test_the_sum_of_everyone(either):
    collection = either.open()
    assert (collection.missing, collection.result) == (CLIENTS, None)
    submission = either.submit("bob")
    receipt = collection.add(submission)
    assert either.open().add(submission) == receipt
    assert json.loads(receipt)["member"] == "bob"
    assert either.open().missing == ("ann", "cat", "dan")
    result = either.collect(VALUES)
    assert (result.value["cases"].tolist(), result.value["cost"]) == ([10, 100], 2.5)
    assert result.report.included == CLIENTS
    assert either.open().add(submission) == receipt  # A retry whose answer was lost.


def test_too_few_leave_it_open(either):
    for name in CLIENTS[:2]:
        either.open().add(either.submit(name))
    with pytest.raises(sa.TooFewClientsError):
        either.open().close()
    assert either.collect(VALUES).value["cost"] == 2.5


def test_with_an_aggregator_one_may_be_absent_and_another_correct_itself(two, caplog):
    first = two.submit("ann")
    corrected = {"cases": np.array([5, 5]), "cost": 1.0}
    with pytest.raises(sa.InputError, match="replace=True"):
        two.submit("ann", corrected)
    two.open().add(first)
    two.open().add(two.submit("ann", corrected, replace=True))
    with pytest.raises(sa.ProtocolError, match="ann is refused: it is stale"):
        two.open().add(first)
    result = two.collect({name: VALUES[name] for name in ("bob", "cat")})
    assert result.value["cases"].tolist() == [10, 55]
    assert result.report.reasons == {"dan": "it did not submit"}
    assert "the result is partial" in caplog.text
    with pytest.raises(sa.ProtocolError, match="it is late"):
        two.open().add(two.submit("dan"))


def test_all_or_nothing_never_makes_a_second_upload(deployment):
    parties = Parties(deployment, protocol="all-or-nothing")
    first = parties.submit("ann")
    with pytest.raises(sa.InputError, match="reveal their difference"):
        parties.submit("ann", VALUES["bob"])
    with pytest.raises(sa.InputError, match="replace cannot go with"):
        parties.submit("ann", VALUES["bob"], replace=True)
    assert parties.submit("ann") == first


def test_a_name_is_used_once_whatever_else_changes(two):
    two.submit("ann")
    wider = sa.Terms(VALUES["ann"], name="May", float_bound=200)
    for change in ({"terms": wider}, {"protocol": "all-or-nothing"}):
        with pytest.raises(sa.ProtocolError, match="already submitted"):
            two.submit("ann", **change)
    _, request = next(sa.ServerRound(TERMS, CLIENTS, **two.files("hub")).requests())
    with pytest.raises(sa.ProtocolError, match="already uploaded to a round named"):
        sa.ClientRound("ann", lambda _: VALUES["ann"], **two.files("ann")).answer(request)


def test_the_aggregator_releases_a_name_for_one_set(two, tmp_path):
    requests = []
    for state, names in (("all", CLIENTS), ("fewer", CLIENTS[:3])):
        collection = two.open(state=tmp_path / state)
        for name in names:
            collection.add(two.submit(name))
        collection.close()
        requests += [collection.request(), two.open(state=tmp_path / state).request()]
    assert two.release(requests[0]) == two.release(requests[1])
    with pytest.raises(sa.ProtocolError, match="already released"):
        two.release(requests[2])


def test_a_box_that_the_aggregator_rejects_costs_one_more_visit(two, monkeypatch):
    with monkeypatch.context() as faulty:
        faulty.setattr("secure_agg_crypto.protocols.with_aggregator.client.AGGREGATOR", 0)
        two.open().add(two.submit("dan"))
    result = two.collect({name: VALUES[name] for name in CLIENTS[:3]})
    assert result.value["cases"].tolist() == [6, 60]
    assert "the aggregator rejected it" in result.report.reasons["dan"]


def test_every_damaged_submission_is_refused_and_changes_nothing(either):
    good, collection = either.submit("ann"), either.open()
    flipped = [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(len(good))]
    for bad in [*flipped, *(good[:i] for i in range(len(good))), good + b"\n", good + bytes(10**5)]:
        with pytest.raises(sa.ProtocolError):
            collection.add(bad)
    assert collection.missing == CLIENTS


def test_a_foreign_submission_is_explained(two):
    june = sa.Terms(VALUES["ann"], name="June", float_bound=100)
    with pytest.raises(sa.ProtocolError, match="under other terms"):
        two.open().add(two.submit("ann", terms=june))
    with pytest.raises(sa.ProtocolError, match="another protocol"):
        two.open().add(two.submit("ann", protocol="all-or-nothing"))
    two.open().add(two.submit("bob"))
    with pytest.raises(sa.InputError, match="holds a collection of this name"):
        two.open(protocol="all-or-nothing")


@pytest.mark.parametrize("protocol", ["pairwise", "paillier"])
def test_a_protocol_that_needs_an_exchange_is_refused_by_name(two, protocol):
    for call in (two.open, lambda **x: two.submit("ann", **x)):
        with pytest.raises(sa.InputError, match=f"the {protocol} protocol cannot serve"):
            call(protocol=protocol)


def test_equal_terms_in_another_order_or_from_a_file_agree(either, tmp_path):
    def terms(*keys):
        like = {"a": np.zeros(2, np.float32), "b": [0.0] * 300, "c": np.zeros(1, np.float32)}
        return sa.Terms({key: like[key] for key in keys}, name="May", float_bound=999)

    terms(*"bca").save(tmp_path / "t.toml")
    copies = terms(*"abc"), terms(*"cba"), sa.Terms.load(tmp_path / "t.toml"), terms(*"acb")
    value = {"a": np.float32([1, 2]), "b": list(map(float, range(300))), "c": np.float32([3])}
    either.terms = terms(*"cab")
    for name, own in zip(CLIENTS, copies, strict=True):
        either.open().add(either.submit(name, value, terms=own))
    total = either.finish().value
    assert list(total) == [*"cab"]
    for key, part in value.items():
        assert np.allclose(total[key], 4 * np.array(part), atol=1e-3)


def test_labels_weights_few_bits_and_updates_together(either):
    start = pd.Series({"flu": 100.0, "tb": 0.0})
    options = {"mean": True, "updates": True, "max_weight": 9, "l2_bound": 1, "bits": 24}
    either.terms = sa.Terms(start, name="May", **options)
    either.shared["broadcast"] = start
    with pytest.raises(sa.ProtocolError, match="another starting model"):
        own = {"broadcast": start + 1, "state": either.deployment.folder / "other"}
        either.open().add(either.submit("ann", sa.Weighted(start, 1), **own))
    moved = {x: sa.Weighted((start + i / 10)[::-1], i) for i, x in enumerate(CLIENTS, 1)}
    assert np.allclose(either.collect(moved).labelled[["flu", "tb"]], [100.3, 0.3], atol=1e-4)


def test_each_replacement_is_charged_to_the_budget_and_a_repeat_is_not(two):
    two.terms = sa.Terms(np.zeros(2, int), name="May", privacy=sa.Privacy(1, 1e-6, sensitivity=1))
    policy = sa.Policy(epsilon=1.6, delta=1e-6)
    first = two.submit("ann", np.array([1, 2]), policy=policy)
    assert {two.submit("ann", np.array([1, 2]), policy=policy) for _ in range(3)} == {first}
    two.submit("ann", np.array([100, 200]), policy=policy, replace=True)
    with pytest.raises(sa.ProtocolError, match="privacy budget"):
        two.submit("ann", np.array([3, 4]), policy=policy, replace=True)
    result = two.collect(dict.fromkeys(CLIENTS, np.array([100, 200])))
    assert np.abs(result.value - [400, 800]).max() < 8 * result.report.noise_std


def test_a_policy_holds_as_in_any_round(two):
    with pytest.raises(sa.ProtocolError, match="not approved"):
        two.submit("ann", policy=sa.Policy(terms=[sa.Terms(0)]))
    with pytest.raises(sa.ProtocolError, match="no noise"):
        two.submit("ann", policy=sa.Policy(epsilon=1, delta=1e-6))
    with pytest.raises(sa.InputError, match="beyond float_bound"):
        two.submit("ann", {"cases": np.array([1, 2]), "cost": 101.0})
    with pytest.raises(sa.InputError, match="give them a name"):
        two.submit("ann", 1, terms=sa.Terms(0))
    assert two.collect(VALUES).value["cost"] == 2.5


@pytest.mark.parametrize("size", [2**20 - 400, 2**20, 3 * 2**20])
def test_a_submission_of_several_chunks(either, size):
    value = np.random.default_rng(0).integers(0, 64, size, np.uint8)
    either.terms = sa.Terms(value, name="May", max_input=63)
    assert np.array_equal(
        either.collect(dict.fromkeys(CLIENTS, value)).value, 4 * value.astype(int)
    )


def test_the_server_keeps_the_starting_model_that_it_opened_with(deployment):
    model = np.array([1.0, 2.0])
    terms = sa.Terms(model, name="May", mean=True, updates=True, float_bound=2)
    parties = Parties(deployment, terms, protocol="all-or-nothing", broadcast=model)
    collection = parties.open()
    for name in CLIENTS:
        collection.add(parties.submit(name, model + 1))
    model += 50
    collection.close()
    assert np.allclose(collection.result.value, [2, 3])


def test_a_repeat_is_known_by_its_keys_under_any_copy_of_the_terms(either, tmp_path):
    value = {"a": 1, "b": 2, "c": [1, 2.5] * 150}
    forward = sa.Terms(value, name="May", float_bound=9)
    backward = sa.Terms({key: value[key] for key in "bac"}, name="May", float_bound=9)
    forward.save(tmp_path / "t.toml")
    first = either.submit("ann", value, terms=forward)
    with pytest.raises(sa.InputError, match="another value"):
        either.submit("ann", value | {"a": 2, "b": 1}, terms=backward)
    for terms in (backward, sa.Terms.load(tmp_path / "t.toml")):
        assert either.submit("ann", value, terms=terms) == first


def test_of_two_submissions_at_once_only_one_leaves(either, monkeypatch):
    upload, left = submitting._upload, []

    def overtaken(*arguments):
        monkeypatch.setattr(submitting, "_upload", upload)
        left.append(either.submit("ann"))
        return upload(*arguments)

    monkeypatch.setattr(submitting, "_upload", overtaken)
    with pytest.raises(sa.InputError, match="already submitted another value"):
        either.submit("ann", VALUES["bob"])
    assert left == [either.submit("ann")]


def test_one_request_cannot_hold_the_releases_of_two_sets(two, tmp_path, monkeypatch):
    run_server, sent = stored.run_server, []

    def with_earlier(*arguments):
        sent.append(run_server(*arguments))
        return [*sent[0][:-1], *(requests[-1] for requests in sent)]

    monkeypatch.setattr(stored, "run_server", with_earlier)
    for state, names in (("all", CLIENTS), ("fewer", CLIENTS[:3])):
        collection = two.open(state=tmp_path / state)
        for name in names:
            collection.add(two.submit(name))
        collection.close()
        request = collection.request()
    with pytest.raises(sa.ProtocolError, match="already released"):
        two.release(request)


def test_a_receipt_with_a_field_put_before_the_signed_one_is_refused(two):
    receipt = two.open().add(two.submit("ann"))
    assert Evidence.read(receipt).fields["member"] == "ann"
    with pytest.raises(sa.ProtocolError, match="comes twice"):
        Evidence.read(receipt.replace(b"{", b'{\n "member": "bob",', 1))
