"""The most that a tensor's values add up to, which each client checks under any protocol."""

import dataclasses
import json

import listed_party
import numpy as np
import pandas as pd
import pytest

import released
import secure_agg as sa
from collected import Parties
from deployment import CLIENTS
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.terms.fingerprints import fingerprint
from support import ROOT

release_02 = released.release_02
VOTE = {"max_input": 1, "max_total": 1}
ONE, TWO = [0, 1, 0], [1, 1, 0]
OVER = "add up to more than 1, the max_total"
NAMES = ["x", "y", "z"]
SURVEY = {"chair": [0, 0, 0], "topics": np.zeros(4, bool), "age": 0}
SURVEY_TERMS = sa.Terms(
    SURVEY, name="poll", max_input={"*": 1, "age": 120}, max_total={"chair": 1, "topics": 2}
)


def carried(terms, value, **options):
    server = sa.ServerRound(terms, NAMES)
    clients = {name: sa.ClientRound(name, lambda _: value, **options) for name in NAMES}
    while server.result is None:
        for name, request in server.requests():
            server.receive(name, clients[name].answer(request))
        server.advance()
    return server.result.value


@pytest.mark.parametrize("protocol", ["pairwise", "two-server", "all-or-nothing", sa.Prio3()])
def test_a_vote(protocol):
    assert sa.secure_sum([[1, 0, 0], ONE, [0, 0, 0]], protocol=protocol, **VOTE).value == TWO
    with pytest.raises(sa.InputError, match=f"client 1, value: its values {OVER}"):
        sa.secure_sum([ONE, TWO, ONE], protocol=protocol, **VOTE)


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.uint8,
        np.bool_,
        lambda x: np.reshape(x, (3, 1)),
        lambda x: [0] * 300 + x,
        lambda x: dict(enumerate(x)),
        lambda x: [ONE, x],
        lambda x: {"a": np.array(ONE), "b": x, "n": 1},
        lambda x: pd.Series(x, list("abc")),
        lambda x: pd.DataFrame({"chair": ONE, "treasurer": x}),
    ],
)
def test_what_counts_as_one_tensor(form, tmp_path):
    terms = sa.Terms(form(ONE), **VOTE)
    terms.save(tmp_path / "t.toml")
    assert sa.Terms.load(tmp_path / "t.toml") == terms == dataclasses.replace(terms)
    plain = sa.secure_sum([form(ONE)] * 3, like=form(ONE)).value
    np.testing.assert_equal(sa.secure_sum([form(ONE)] * 3, terms=terms).value, plain)
    with pytest.raises(sa.InputError, match=OVER):
        sa.secure_sum([form(ONE), form(ONE), form(TWO)], terms=terms)


def test_labels_are_matched_before_the_total_is_taken():
    like = pd.Series(0, list("abc"))
    votes = [pd.Series({"c": 1}), pd.Series({"c": 1, "a": 0}), pd.Series({"a": 1})]
    assert sa.secure_sum(votes, like=like, **VOTE).value.tolist() == [1, 0, 2]
    with pytest.raises(sa.InputError, match=OVER):
        sa.secure_sum([*votes, pd.Series({"c": 1, "b": 1})], like=like, **VOTE)


def test_patterns_name_a_list_whole_and_every_misfit_is_named():
    value = {"q1": TWO, "q2": TWO, "r": np.array(TWO), "w": 0.5, "secret": [1, 1, 1]}
    options = {"max_input": 1, "float_bound": 1, "exclude": ["secret"]}
    total = sa.secure_sum([value] * 3, max_total={"*": 2, "secret": 1}, **options).value
    assert total["q2"] == [3, 3, 0]
    with pytest.raises(sa.InputError, match=OVER) as caught:
        sa.secure_sum([value] * 3, max_total={"*": 1, "*2": 2}, **options)
    assert list(caught.value._misfits) == ["value['q1']", "value['r']"]


def test_a_list_that_loses_a_number_is_still_one_tensor():
    assert carried(sa.Terms(ONE, exclude=["0"], **VOTE), {1: 1, 2: 0}) == {1: 3, 2: 0}
    with pytest.raises(sa.InputError, match=OVER):
        sa.secure_sum([[0, 1, 1]] * 3, exclude=["0"], **VOTE)


@pytest.mark.parametrize(
    ("value", "total"),
    [
        (np.full(4, 64, np.int8), 256),
        (np.ones(257, bool), 257),
        (np.uint64([2**63, 2**63]), 2**64),
        (np.int64([2**62, 2**62, 1]), 2**63 + 1),
        (np.ones((2, blocks.VALUES + 1), np.uint8).T, 2 * blocks.VALUES + 2),
    ],
)
def test_the_total_is_exact_in_any_dtype_and_over_blocks(value, total):
    options = {"max_input": int(value.max())}
    assert (sa.secure_mean([value] * 3, max_total=total, **options).value == value).all()
    with pytest.raises(sa.InputError, match=f"more than {total - 1},"):
        sa.secure_mean([value] * 3, max_total=total - 1, **options)


def test_weights_and_updates_leave_the_total_as_it_is():
    start = {"picks": np.bool_(TWO), "w": np.array([50.0])}
    options = {"max_weight": 9, "updates": True, "like": start, "float_bound": 2, "max_total": 1}
    values = [{"picks": picks, "w": np.array([51.0])} for picks in np.eye(3, dtype=bool)]
    mean = sa.secure_mean(values, [2, 2, 4], **options).value
    assert (mean["picks"].tolist(), mean["w"].tolist()) == ([0.25, 0.25, 0.5], [51])
    with pytest.raises(sa.InputError, match=OVER):
        sa.secure_mean([*values, start], [1, 1, 1, 0], **options)


@pytest.mark.parametrize(
    ("like", "options", "words"),
    [
        (ONE, {"max_total": 1}, "value, max_total needs max_input"),
        (np.bool_(ONE), {"max_total": 1, "modulus": 5}, "needs max_input"),
        (ONE, {"max_total": 1, "bitwidth": 1}, "needs max_input"),
        ([0.0, 1.0], {"max_total": 1, "float_bound": 1}, "is for integers"),
        ({"n": ONE, "w": 0.0}, VOTE | {"max_total": {"w": 1}}, "cannot go with floats"),
        ([0, 0.5], VOTE | {"float_bound": 1}, "one dtype"),
        ([0, True], VOTE, "one dtype"),
        ([0, 0], VOTE | {"max_input": [1, 2]}, "one bound"),
        ({"yes": 0, "no": 0}, VOTE, "in one list, array or Series"),
        ({"one": {"a": 0, "b": 0}, "two": ONE}, VOTE, "'a'. is a single number"),
        ({"q": {"a": 0, "b": 0}, "r": ONE}, VOTE | {"max_total": {"q": 1, "r": 2}}, "a single"),
        (pd.DataFrame({"yes": [0], "no": [0]}), VOTE, "in one list, array or Series"),
        (ONE, VOTE | {"max_total": [1, 1, 1]}, "must be one number"),
        ({"q": ONE}, VOTE | {"max_total": {"p*": 1}}, "matches no integer tensor"),
        (ONE, VOTE | {"privacy": sa.Privacy(1, 1e-6, sensitivity=1)}, "cannot go with privacy"),
        *((ONE, VOTE | {"max_total": x}, "max_total must") for x in (0, 1.5, "1", True, 10**30)),
    ],
)
def test_a_total_that_means_nothing_is_refused(like, options, words):
    with pytest.raises(sa.InputError, match=words) as caught:
        sa.Terms(like, **options)
    assert "max_total" in str(caught.value)


def test_it_is_part_of_what_is_agreed():
    like = {"a": ONE, "b": ONE}
    each = [sa.Terms(like, max_input=1, max_total=x) for x in (None, 1, 2, {"a": 1}, {"b": 1})]
    for facet in (lambda x: x, fingerprint, repr, str, lambda x: ArrayEncoding(x, 3).digest):
        assert len(set(map(facet, each))) == len(each)
    alike = sa.Terms({"b": tuple(ONE), "a": ONE}, max_input=1, max_total={"a": 1, "b": 1})
    assert (alike, fingerprint(alike)) == (each[1], fingerprint(each[1]))
    with pytest.raises(sa.ProtocolError, match="max_total is None, not 1"):
        carried(each[0], like, policy=sa.Policy(terms=[alike]))
    assert carried(each[3], like, policy=sa.Policy(terms=each[3:]))["a"] == [0, 3, 0]
    with pytest.raises(sa.InputError, match="max_total cannot go with terms"):
        sa.secure_sum([like] * 3, terms=alike, max_total=1)


def test_the_frozen_file_and_its_fingerprint(tmp_path):
    path, edited = ROOT / "tests/fixtures/survey.toml", tmp_path / "t.toml"
    assert (sa.Terms.load(path), path.read_text()) == (SURVEY_TERMS, str(SURVEY_TERMS))
    assert fingerprint(SURVEY_TERMS) == "f79c 1360 3fa0 dc7f bcea 438c 74ce 0128 0a99 5b84"
    edited.write_text("max_total = 7\n" + path.read_text())
    assert list(sa.Terms.load(edited).max_total.values()) == [1, 2, 7]
    edited.write_text(path.read_text().replace('["chair", 0]', '["chair", 0]\nmax_total = 1'))
    with pytest.raises(sa.InputError, match="no integer tensor or whole list"):
        sa.Terms.load(edited)


def test_each_total_that_a_server_tries_is_a_set_of_bounds(deployment):
    server = deployment.server(timeout=60)
    for name in CLIENTS:
        client = deployment.client(name, stay=True, max_bound_sets=1)
        deployment.threads.submit(client.run, lambda _: ONE)
    assert server.sum(like=ONE, **VOTE).value == [0, len(CLIENTS), 0]
    with pytest.raises(sa.TooFewClientsError):
        server.sum(like=ONE, max_input=1, max_total=2)
    assert any("sets of bounds" in line for line in deployment.log.lines)


def test_0_2_is_too_old(release_02, tmp_path):
    server = sa.ServerRound(sa.Terms(ONE, **VOTE), listed_party.NAMES)
    name, request = next(iter(server.requests()))
    (tmp_path / f"{name}.message").write_bytes(request)
    with pytest.raises(AssertionError, match=r"too old for .*max_total"):
        release_02.run(listed_party.__file__, tmp_path)


@pytest.mark.parametrize("protocol", ["two-server", sa.Prio3()])
def test_a_collection_whose_members_order_their_keys_differently(protocol, deployment):
    parties = Parties(deployment, SURVEY_TERMS, protocol=protocol)
    turned = dataclasses.replace(SURVEY_TERMS, like=dict(reversed(SURVEY.items())))
    value = {"chair": ONE, "topics": np.bool_([1, 0, 0, 1]), "age": 40}
    with pytest.raises(sa.InputError, match=OVER):
        parties.submit(CLIENTS[0], value | {"chair": TWO})
    for name in CLIENTS:
        parties.open().add(parties.submit(name, value, terms=turned))
    total, count = parties.finish().value, len(CLIENTS)
    assert (total["chair"], total["age"]) == ([0, count, 0], 40 * count)


def test_the_command_line(cli):
    np.savez("one.npz", vote=ONE, picks=TWO)
    np.savez("two.npz", vote=TWO, picks=TWO)
    flags = "--max-input", 1, "--max-total", 1, "--max-total", "p*=2"
    assert json.loads(cli("sum", *["one.npz"] * 3, *flags).out)["vote"] == [0, 3, 0]
    assert cli("sum", "one.npz", "two.npz", "one.npz", *flags).refuses("two.npz", "--max-total")
    assert cli("sum", *["one.npz"] * 3, *flags[2:]).refuses("--max-total needs --max-input")
    shown = cli("terms", "--like", "one.npz", "--out", "t.toml", *flags).out
    assert "max_total from 1 to 2" in shown
    assert "value['vote']: int64 [3], max_input=1, max_total=1\n" in shown
    assert cli("check", "one.npz", "--terms", "t.toml").status == 0
    assert cli("check", "two.npz", "--terms", "t.toml").refuses("add up to more than 1")
    assert cli("simulate", "--clients", 3, "--values", 20, "--max-total", 2).status == 0


def test_a_vote_without_the_flag_is_warned_of(cli, deployment):
    np.savez("one.npz", vote=ONE)
    sa.Terms({"vote": np.array(ONE)}, name="vote", **VOTE).save("t.toml")

    def run(command, party, *more):
        own = "--roster", deployment.roster, "--key", deployment.key(party), "--terms", "t.toml"
        return cli(command, *own, *more)

    warning = "warning: without --protocol prio3"
    assert warning in run("submit", CLIENTS[0], "--out", "a.sub", "one.npz").err
    assert warning in run("collect", "hub", "--out", "sum.npz", "--state", "other").err
    shown = run("collect", "hub", "--out", "sum.npz", "--protocol", "prio3", "a.sub")
    assert warning not in shown.err
    assert "another protocol; this collection's is prio3" in shown.out + shown.err
