"""A sensitivity for each tensor, noise of any width, and variances that noise makes negative."""

import json
import math

import numpy as np
import pandas as pd
import privacy_either_party as party
import pytest

import released
import secure_agg as sa
from deployment import Deployment
from noise_checks import assert_normal, gaussian_sigma
from private_rounds import NAMES, carry
from secure_agg_crypto.terms.fingerprints import fingerprint

release_02 = released.release_02
SIZE = 4096
VALUE = {"n": np.full(SIZE, 200, np.int16), "cost": np.full(SIZE, 10**9)}
OWN = {"n": 1, "cost": 5_000_000}


def private(sensitivity, **more):
    return sa.Privacy(1, 1e-5, sensitivity=sensitivity, **more)


def check(result, times=5):
    for key, sensitivity in OWN.items():
        std = result.report.noise_stds[f"value[{key!r}]"]
        ideal = math.sqrt(2) * sensitivity * gaussian_sigma(1, 1e-5) * math.sqrt(5 / 4) * times / 5
        assert 1 < std / ideal < 1.12
        error = result.value[key] - times * VALUE[key].astype(np.int64)
        dither = np.random.default_rng(0).uniform(-0.5, 0.5, SIZE) * times / 5
        assert_normal(error + dither, std)
    assert result.report.noise_std == std
    assert 0.99 < result.report.epsilon_after(1) <= 1


@pytest.mark.parametrize("protocol", ["pairwise", "two-server", "all-or-nothing"])
def test_each_tensor_gets_its_own_noise(protocol):
    check(sa.secure_sum([VALUE] * 5, privacy=private(OWN), protocol=protocol))


def test_with_a_mean_and_with_bounds():
    check(sa.secure_mean([VALUE] * 5, privacy=private(OWN)), times=1)
    check(sa.secure_sum([VALUE] * 5, max_input={"n": 200, "cost": 10**9}, privacy=private(OWN)))


def test_between_machines(tmp_path):
    terms = sa.Terms(VALUE, privacy=private(OWN))
    with Deployment(tmp_path, NAMES) as five:
        server = five.server(timeout=60)
        for name in NAMES:
            client = five.client(name, policy=sa.Policy(terms=[terms]))
            five.threads.submit(lambda client=client: list(client.run(lambda _: VALUE)))
        check(server.aggregate(terms))
        server.close()


def test_a_budget_counts_every_tensor_whatever_the_order_of_keys(tmp_path):
    terms = sa.Terms(VALUE, privacy=private(OWN))
    approved = sa.Terms(dict(reversed(VALUE.items())), privacy=private(OWN))
    policy = sa.Policy(terms=[approved], epsilon=1.2, delta=1e-5)

    def member(name, **saved):
        return sa.ClientRound(name, lambda _: VALUE, policy=policy, state=tmp_path / name, **saved)

    check(carry(sa.ServerRound(terms, NAMES), member, saved=True))
    with pytest.raises(sa.ProtocolError, match="past this member's privacy budget"):
        carry(sa.ServerRound(terms, NAMES), member)


@pytest.mark.parametrize("offered", [{"n": 1, "cost": 10}, {"n": 5_000_000, "cost": 1}, 5_000_000])
def test_a_server_cannot_understate_one(offered):
    approved, other = (sa.Terms(VALUE, privacy=private(x)) for x in (OWN, offered))
    assert fingerprint(approved) != fingerprint(other)
    request = dict(sa.ServerRound(other, NAMES).requests())["ann"]
    with pytest.raises(sa.ProtocolError, match="sensitivity"):
        sa.ClientRound("ann", pytest.fail, policy=sa.Policy(terms=[approved])).answer(request)


@pytest.mark.parametrize("own", [[7, 7, 7], [7, 7, 9], [7, math.nextafter(7, 8), 7.000001]])
def test_tensors_that_are_alike_each_cost_their_share(own):
    value = [np.zeros(2, dtype) for dtype in ("int8", "int64", "int64")]
    report = sa.secure_sum([value] * 5, privacy=private(own, max_corrupt=0)).report
    joint = sum((x / std) ** 2 for x, std in zip(own, report.noise_stds.values(), strict=True))
    assert 1 < joint**-0.5 / gaussian_sigma(1, 1e-5) < 1.1


def test_a_number_over_a_container_is_for_each_of_its_tensors():
    like = {"a": list(range(40)), "b": {"c": 0, "d": 0}}
    short = sa.Terms(like, privacy=private({"a": 2, "b": 3}))
    assert short == sa.Terms(like, privacy=private({"a": [2] * 40, "b": {"c": 3, "d": 3}}))
    assert len(sa.secure_sum([like] * 3, terms=short).report.noise_stds) == 42


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_table_takes_one_for_each_column(kind, tmp_path):
    table = pd.DataFrame({"n": [1000, 0], "cost": [10**9, 0]}, index=["flu", "gout"])
    sa.Terms(table, privacy=private(kind(OWN))).save(tmp_path / "terms.toml")
    terms = sa.Terms.load(tmp_path / "terms.toml")
    total = sa.secure_sum([table, table[::-1], table[["cost", "n"]]], terms=terms).labelled
    assert abs(total.loc["flu", "n"] - 3000) < 80
    assert 80 < abs(total["cost"] - [3 * 10**9, 0]).max() < 4 * 10**8


def test_a_file_gives_equal_terms(tmp_path):
    terms, path = sa.Terms(VALUE, max_input=10**9, privacy=private(OWN)), tmp_path / "terms.toml"
    terms.save(path)
    assert sa.Terms.load(path) == terms
    assert fingerprint(sa.Terms.load(path)) == fingerprint(terms)
    text = path.read_text()
    for old, new, words in [
        ("sensitivity = 1.0\n", "", "'n'.*give this tensor a sensitivity"),
        ("sensitivity = 1.0\n", 'sensitivity = "1"\n', "'n'.*must be a positive number"),
        ("[privacy]\n", "[privacy]\nsensitivity = 2\n", "give it in one way"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(sa.InputError, match=words):
            sa.Terms.load(path)


@pytest.mark.parametrize(
    ("value", "own", "words"),
    [
        (VALUE, {"n": 1}, "'cost'.*give this tensor a sensitivity"),
        (VALUE, {}, "give this tensor a sensitivity"),
        (VALUE, OWN | {"costs": 1}, "sensitivity.*'costs'"),
        (VALUE, OWN | {"n": 0.5}, "'n'.*at least 1"),
        (VALUE, OWN | {"n": [1, 2]}, "must be one number"),
        (VALUE, OWN | {"n": math.nan}, "'n'.*positive number"),
        (VALUE, OWN | {"n": 1e100}, "larger units"),
        (VALUE | {"x": 0.5}, OWN | {"x": 1}, "'x'.*this float would get no noise"),
        ({"x": 0.5}, {"x": 1}, "'x'.*this float would get no noise"),
    ],
)
def test_what_cannot_work_is_named(value, own, words):
    with pytest.raises(sa.InputError, match=words):
        sa.secure_sum([value] * 3, privacy=private(own))


def test_release_02_is_too_old_only_for_what_it_lacks(release_02, tmp_path):
    def answers(first, second):
        for name, (like, own) in {"new 0": first, "new 0.2": second}.items():
            terms = sa.Terms(like, privacy=private(own, max_corrupt=0))
            (tmp_path / name).write_bytes(dict(sa.ServerRound(terms, NAMES).requests())["ann"])
        return json.loads(release_02.run(party.__file__, "carrier", tmp_path))

    pair = np.zeros(2, np.int64)
    wide, too_wide = answers((pair, 16384), (pair, 10**9))
    assert wide is True
    assert "too old for the option 'noise of this width" in too_wide
    assert "too old for the option 'a sensitivity for each" in answers((pair, 1), (VALUE, OWN))[1]


@pytest.mark.parametrize(
    "nest",
    [
        lambda x: {"bn.running_var": x},
        lambda x: {"norm/moving_variance": x},
        lambda x: {"batch_stats": {"BatchNorm_0": {"var": x}}},
    ],
)
def test_a_running_variance_that_noise_makes_negative_is_named(nest):
    model = nest(np.full(64, 0.01))
    options = {"updates": True, "like": model, "l2_bound": 1}
    with pytest.warns(RuntimeWarning, match="var.* negative.*GroupNorm"):
        sa.secure_mean([model] * 3, **options, privacy=sa.Privacy(1, 1e-5))


@pytest.mark.filterwarnings("error")
def test_no_other_tensor_is_warned_of():
    model = {"bn.running_mean": np.zeros(64), "bn.running_var": np.full(64, 100.0)}
    options = {"updates": True, "like": model, "l2_bound": 1, "privacy": sa.Privacy(1, 1e-5)}
    assert sa.secure_mean([model] * 3, **options).value["bn.running_mean"].min() < 0
