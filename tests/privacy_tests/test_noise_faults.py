"""What a server's choice of terms must not do to a member."""

import json

import numpy as np
import pytest

import secure_agg as sa
from private_rounds import NAMES, carry
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.terms.bounds import ByPath
from secure_agg_crypto.terms.terms import describe_terms, read_terms


def counts(sensitivities):
    privacy = sa.Privacy(1, 1e-5, sensitivity=list(sensitivities))
    return sa.Terms([0] * len(sensitivities), max_input=10, privacy=privacy)


def test_the_number_of_different_sensitivities_has_a_limit():
    allowed = counts([*range(1, 257), 1])
    assert len(ArrayEncoding(allowed, 5).noises) == 256
    with pytest.raises(sa.InputError, match="257 different numbers, and the most is 256"):
        counts(range(1, 258))
    announced = json.loads(json.dumps(describe_terms(allowed)))
    announced["options"]["privacy"]["sensitivity"][-1] = 257
    with pytest.raises(sa.InputError, match="257 different numbers"):
        read_terms(announced)


def test_repeated_terms_are_not_compared_whole_for_each_tensor(monkeypatch):
    def counted(one, other):
        compared.append(len(one))
        return dict.__eq__(one, other)

    compared, first, again = [], counts([3] * 200), counts([3] * 200)
    noises = ArrayEncoding(first, 5).noises
    monkeypatch.setattr(ByPath, "__eq__", counted)
    assert ArrayEncoding(again, 5).noises == noises
    assert len(compared) < 10


def sampled(records, rate):
    privacy = sa.Privacy(1e6, 1e-5, sampling_rate=rate)
    terms = sa.Terms(np.zeros(4), l2_bound=1, privacy=privacy)
    policy = sa.Policy(terms=[terms])
    server = sa.ServerRound(terms, NAMES)
    return carry(server, lambda name: sa.ClientRound(name, lambda _: records, policy=policy))


@pytest.mark.parametrize("rate", [1e-30, 1e-12, 1])
@pytest.mark.parametrize("count", [1, 300])
def test_a_refusal_does_not_show_whether_the_sample_is_empty(rate, count):
    """It costs no budget, so a server could repeat it, and work out the count from its chance."""
    with pytest.raises(sa.InputError, match="expected the shape"):
        sampled(sa.Records(count, lambda indices: np.ones((len(indices), 3))), rate)
    with pytest.raises(KeyError, match="weights"):
        sampled(sa.Records(count, lambda _: {}["weights"]), rate)


def test_the_record_that_is_read_for_an_empty_sample_is_not_added():
    result = sampled(sa.Records(5, lambda indices: np.ones((len(indices), 4))), 1e-30)
    assert np.abs(result.value).max() < 8 * result.report.noise_std < 0.5


@pytest.mark.parametrize("rows", [lambda n: np.ones(4), lambda n: np.ones((n - 1, 4))])
def test_an_error_does_not_quote_the_size_of_the_sample(rows):
    with pytest.raises(sa.InputError, match=r"\(4,\) for each index.* do not add them up") as error:
        sampled(sa.Records(137, lambda indices: rows(len(indices))), 1)
    assert "13" not in str(error.value)


def test_batch_norm_is_named():
    like = {"bn.weight": np.zeros(3), "bn.num_batches_tracked": np.array(0)}
    with pytest.raises(sa.InputError, match="use GroupNorm"):
        sa.Terms(like, l2_bound=1, privacy=sa.Privacy(1, 1e-5, sampling_rate=0.1))


@pytest.mark.parametrize(
    ("epsilon", "max_corrupt", "words"),
    [(2, 0.2, None), (1, 0.2, "an epsilon of 2 at"), (2, 0, "noise of 4 clients, where the terms")],
)
def test_a_member_is_told_at_once_of_a_budget_too_small_for_the_plan(
    epsilon, max_corrupt, words, tmp_path, caplog
):
    privacy = sa.Privacy(2, 1e-5, rounds=30, sampling_rate=0.2, max_corrupt=max_corrupt)
    server = sa.ServerRound(sa.Terms(np.zeros(4), l2_bound=1, privacy=privacy), NAMES)
    policy = sa.Policy(epsilon=epsilon, delta=1e-5)
    member = sa.ClientRound("ann", pytest.fail, policy=policy, state=tmp_path)
    member.answer(dict(server.requests())["ann"])
    assert ("the terms plan 30 rounds" in caplog.text) == bool(words)
    assert (words or "") in caplog.text
