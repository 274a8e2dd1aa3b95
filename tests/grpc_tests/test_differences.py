"""Named rounds, unchanged inputs, shared results, and the record of them."""

import contextlib
import dataclasses
import shutil

import numpy as np
import pytest

import released
import secure_agg as sa
from deployment import CLIENTS
from secure_agg._cli.main import run as command
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord

release_02 = released.release_02
CENSUS = sa.Terms(0, name="census", max_input=10**9)
VALUES = dict(zip(CLIENTS, (918273645, 827364554, 736455463, 645546372), strict=True))
TOTAL = sum(VALUES.values())


def one_round(deployment, terms, values=VALUES, round_options=None, protocol="pairwise", **options):
    """Every party starts afresh. Returns the result or the error, and the members' runs."""

    def be(name, value):
        with deployment.client(name, **options) as client:
            return client.run(lambda _: value)

    with deployment.server(protocol=protocol, timeout=60) as server:
        runs = {name: deployment.threads.submit(be, name, x) for name, x in values.items()}
        try:
            result = server.aggregate(terms, **round_options or {})
        except sa.TooFewClientsError as error:
            result = error
    for run in runs.values():
        run.exception()
    return result, runs


def entries(deployment, name):
    with contextlib.closing(RoundRecord(f"{deployment.key(name)}.state")) as record:
        return Entries(record).entries()


def lines(deployment, text):
    return [line for line in deployment.log.lines if text in line]


def test_a_name_is_refused_after_a_restart_unless_repeats_are_allowed(deployment):
    assert one_round(deployment, CENSUS, VALUES | {"dan": "wrong"})[0].report.dropped == ("dan",)
    refused, runs = one_round(deployment, CENSUS)
    assert refused.remaining == 1
    assert "already uploaded to a round named 'census'" in str(runs["ann"].exception())
    assert [x.uploaded for x in entries(deployment, "dan")] == [False, False]
    assert one_round(deployment, CENSUS, allow_repeats=True)[0].value == TOTAL
    assert one_round(deployment, dataclasses.replace(CENSUS, name="next"))[0].value == TOTAL


def test_a_round_that_requires_all_and_fails_early_uses_up_no_name(deployment):
    round_options = {"require_all": True}
    failed, _ = one_round(deployment, CENSUS, VALUES | {"dan": "wrong"}, round_options)
    assert (failed.remaining, failed.required) == (3, 4)
    assert not any(x.uploaded for name in CLIENTS for x in entries(deployment, name))
    assert one_round(deployment, CENSUS, VALUES, round_options)[0].value == TOTAL
    assert not lines(deployment, "unchanged input")


@pytest.mark.parametrize("order", [1, -1], ids=["the absent one returns", "one falls away"])
def test_an_unchanged_input_in_another_cohort_is_warned_of(deployment, order):
    for values in [VALUES | {"dan": "wrong"}, VALUES][::order]:
        assert not lines(deployment, "unchanged input")
        one_round(deployment, sa.Terms(0, max_input=10**9), values)
    warnings = lines(deployment, "unchanged input")
    assert len(warnings) == 3
    assert all(line.endswith("can reveal the data of dan") for line in warnings)
    assert [x.outcome for x in entries(deployment, "hub")] == ["partial result", "result"][::order]


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
@pytest.mark.parametrize("skips", [False, True])
def test_a_rerun_after_one_correction(deployment, protocol, skips):
    terms, corrected = sa.Terms(0, max_input=10**9), VALUES | {"dan": VALUES["dan"] + 7}
    options = {"protocol": protocol, "policy": sa.Policy(terms=[terms], skip_unchanged=skips)}
    aggregator = deployment.aggregator(stay=True)  # A round that fails early does not wait for it.

    def total(values):
        result, runs = one_round(deployment, terms, values, **options)
        assert not any(run.exception() for run in runs.values())
        assert not aggregator.done()
        return result

    assert total(VALUES).value == TOTAL
    assert not lines(deployment, "is unchanged")
    second = total(corrected)
    if skips:
        assert (second.remaining, len(lines(deployment, "so this member sits out"))) == (1, 3)
        assert [x.uploaded for x in entries(deployment, "ann")] == [True, False]
        assert total({name: x + 1 for name, x in VALUES.items()}).value == TOTAL + 4
    else:
        assert (second.value - TOTAL, len(lines(deployment, "goes out again"))) == (7, 3)


def test_skipping_is_refused_for_computations(deployment):
    client = deployment.client("ann", policy=sa.Policy(skip_unchanged=True))
    with pytest.raises(sa.InputError, match="skip_unchanged .* not for computations"):
        client.run_computations(1, "0" * 64)


def test_a_rotated_key_with_an_empty_record_is_warned_of(deployment, capsys):
    def change(*arguments):
        files = "--from", deployment.roster, "--out", deployment.roster
        assert command(["roster", *map(str, files + arguments)]) == 0

    one_round(deployment, CENSUS)
    new = deployment.folder / "new"
    assert command(["keygen", "ann", "--dir", str(new)]) == 0
    change("--rotate", new / "ann.pub")
    assert "warning: ann has a new key; an empty record" in capsys.readouterr().err
    change("--min-clients", 4)  # The note outlasts other changes, and is no edit by hand.
    assert "new key" not in capsys.readouterr().err
    assert not list(deployment.folder.glob("*.bak"))
    shutil.rmtree(f"{deployment.key('bob')}.state")
    deployment.client("bob")
    rotated = deployment.roster, new / "ann.key", deployment.address
    sa.Client(*rotated, state=f"{deployment.key('ann')}.state").close()
    assert not lines(deployment, "empty record")
    sa.Client(*rotated).close()
    assert len(lines(deployment, "ann has a rotated key, and an empty record")) == 1
    server = sa.ServerRound(CENSUS, CLIENTS, roster=deployment.roster, key=deployment.key("hub"))
    carried = sa.ClientRound("ann", pytest.fail, roster=deployment.roster, key=new / "ann.key")
    carried.answer(dict(server.requests())["ann"])
    assert len(lines(deployment, "ann has a rotated key")) == 2


def test_a_training_loop_is_not_hindered(deployment):
    terms = sa.Terms(np.zeros(2), mean=True, float_bound=8, clip=True)
    for name in CLIENTS:
        client = deployment.client(name, policy=sa.Policy(terms=[terms]))
        deployment.threads.submit(
            client.run, lambda x, name=name: None if (name, x[0]) == ("dan", 1) else x + 1
        )
    server, model = deployment.server(timeout=60), np.zeros(2)
    for _ in range(3):
        model = server.aggregate(terms, model).value
    assert model.tolist() == [3, 3]
    assert not lines(deployment, "unchanged input") + lines(deployment, "the server chose")


def test_a_member_that_declines_at_the_opening_can_return_while_others_are_awaited(deployment):
    server, policy = deployment.server(timeout=60), sa.Policy(terms=[CENSUS])
    total = deployment.threads.submit(server.aggregate, CENSUS, require_all=True)
    with pytest.raises(sa.ProtocolError, match="name is 'census', not 'old'"):
        outdated = sa.Policy(terms=[dataclasses.replace(CENSUS, name="old")])
        deployment.client("ann", policy=outdated).run(lambda _: VALUES["ann"])
    for name in CLIENTS:
        client = deployment.client(name, policy=policy)
        deployment.threads.submit(client.run, lambda _, name=name: VALUES[name])
        deployment.log.wait_for("ann joined", 2)
    assert total.result().value == TOTAL
    assert [x.uploaded for x in entries(deployment, "ann")] == [False, True]


def test_a_large_result_reaches_its_contributors_though_the_server_closes_at_once(deployment):
    x = np.arange(1_000_001)
    values = {name: {"x": x} for name in CLIENTS[:3]} | {"dan": None}
    result, runs = one_round(deployment, sa.Terms({"x": x}), values, {"share_result": True})
    for name in CLIENTS[:3]:
        (outcome,) = runs[name].result()
        assert np.array_equal(outcome.value["x"], 3 * x)
        assert outcome.contributors == result.report.included == CLIENTS[:3]
    (outcome,) = runs["dan"].result()
    assert (outcome.included, outcome.value, outcome.contributors) == (False, None, None)


def test_every_role_keeps_a_record_that_holds_no_value(deployment):
    aggregator = deployment.aggregator()
    values = VALUES | {"dan": 9876543210}
    round_options = {"share_result": True, "broadcast": "a model's text"}
    result, _ = one_round(deployment, CENSUS, values, round_options, "two-server")
    aggregator.result()
    kept = {name: entries(deployment, name) for name in ("hub", "agg", *CLIENTS)}
    assert {name: x.outcome for name, (x,) in kept.items()} == {
        "hub": "partial result",
        "agg": "released",
        **dict.fromkeys(CLIENTS[:3], "included"),
        "dan": "refused: it failed, or its input does not fit the round",
    }
    for name, (entry,) in kept.items():
        assert (entry.protocol[0], entry.cohort) == ("two-server", list(CLIENTS))
        assert entry.name == ("" if name == "agg" else "census")
        assert (entry.input_hash is not None) == (name in CLIENTS[:3])
    assert kept["ann"][0].terms == kept["hub"][0].terms
    assert kept["ann"][0].contributors == kept["hub"][0].contributors == list(CLIENTS[:3])
    stored = b"".join(path.read_bytes() for path in deployment.folder.glob("*.state/*"))
    assert b"census" in stored
    assert b"a model's text" not in stored
    for value in (*values.values(), int(result.value)):
        for spelling in (str(value).encode(), value.to_bytes(5), value.to_bytes(5, "little")):
            assert spelling not in stored


def test_equal_inputs_have_other_hashes_at_other_members(deployment):
    one_round(deployment, CENSUS, dict.fromkeys(CLIENTS, 1))
    assert len({entries(deployment, name)[0].input_hash for name in CLIENTS}) == 4


def test_an_opening_that_is_refused_unread_is_on_record(deployment):
    for name in CLIENTS:
        run = deployment.threads.submit(deployment.client(name).run_computations, 1, "0" * 64)
    with pytest.raises(sa.TooFewClientsError):
        deployment.server(timeout=60).aggregate(CENSUS)
    assert run.exception()
    (entry,) = entries(deployment, "dan")
    assert entry.outcome.startswith("refused: the server asked for arrays")


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (7, {"max_input": 10**9}),
        ([0.5] * 300, {"float_bound": 1}),
        ({"a": 0.25, "b": [[0.5, 0.25] * 75] * 2, "c": 3}, {"l2_bound": 20}),
    ],
    ids=["number", "list", "list in a norm"],
)
def test_an_input_that_release_02_sent_is_still_recognised(deployment, release_02, value, options):
    terms, values = sa.Terms(value, **options), dict.fromkeys(CLIENTS, value)
    (deployment.folder / "old.py").write_text(
        "import sys, secure_agg as sa\n"
        f"sa.Client('roster.toml', 'ann.key', sys.argv[1]).run(lambda _: {value})"
    )
    old = deployment.threads.submit(
        release_02.run, "old.py", deployment.address, cwd=deployment.folder
    )
    others = dict.fromkeys(CLIENTS[1:], value)
    assert one_round(deployment, terms, others)[0].report.included == CLIENTS
    old.result()
    for name in others:
        shutil.rmtree(f"{deployment.key(name)}.state")
    policy = sa.Policy(skip_unchanged=True)
    assert one_round(deployment, terms, values, policy=policy)[0].report.dropped == ("ann",)
