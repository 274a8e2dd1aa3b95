"""Each scheme through `terms=`, beside others in one value, and a block at a time."""

import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.errors import Party
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.vectors.draws import Randomness

pytestmark = pytest.mark.filterwarnings("ignore:the error bound")
RNG = np.random.default_rng(0)
VALUES = [
    {
        "a": RNG.uniform(-0.1, 0.1, (5, 7)).astype(np.float32).T,
        "n": RNG.integers(0, 9, 11),
        "none": np.zeros(0, np.float32),
        "b": RNG.uniform(-0.1, 0.1, 13).astype(np.float32),
        "c": RNG.uniform(-0.1, 0.1, 3),
    }
    for _ in range(3)
]
OPTIONS = {
    "fixed point": {"float_bound": 1},
    "clipped": {"float_bound": 0.0625, "clip": True},
    "quantised": {"float_bound": 1, "bits": 20},
    "rotated": {"l2_bound": 1},
    "weighted": {"float_bound": 1, "max_weight": 4},
    "weighted rotated": {"l2_bound": 1, "max_weight": 4, "whole_weights": True},
}


def check(mean, error, options, weights):
    for key in VALUES[0]:
        rows = np.array([value[key] for value in VALUES], np.float64)
        if options.get("clip") and key != "n":
            rows = rows.clip(-0.0625, 0.0625)
        assert (
            np.abs(mean[key] - np.average(rows, 0, weights or [1] * 3)).max(initial=0)
            <= error
            < 1e-4
        )


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_agreed_terms_in_a_simulation(options):
    weights = [1, 2, 4] if "max_weight" in options else None
    mean = sa.secure_mean(VALUES, weights, terms=sa.Terms(VALUES[0], mean=True, **options))
    check(mean.value, mean.report.error_bound, options, weights)


@pytest.mark.parametrize("size", [8, 16, 1000])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_blocks_of_any_size_add_up_to_the_mean(options, size, monkeypatch):
    monkeypatch.setattr(blocks, "VALUES", size)
    terms = sa.Terms(VALUES[0], mean=True, **options)
    weights = [1, 2, 4] if terms.max_weight else None
    mean = sa.secure_mean(VALUES, weights, terms=terms)
    check(mean.value, mean.report.error_bound, options, weights)
    beyond = sum((np.abs(value[key]) > 0.0625).sum() for value in VALUES for key in "abc")
    assert mean.report.clipped == beyond * terms.clip


def test_a_tensor_that_rounds_to_nothing_is_found_in_blocks_too(monkeypatch):
    monkeypatch.setattr(blocks, "VALUES", 8)
    value = [np.full(9, 1e-9, np.float32), np.float32([0] * 8 + [1]), np.zeros(9, np.float32)]
    encoding = ArrayEncoding(sa.Terms(value, float_bound=1), 3)
    assert encoding.encode(value, Party(0), Randomness()).wiped == ["value[0]"]


def test_terms_with_updates_take_the_broadcast():
    terms = sa.Terms(0.0, mean=True, updates=True, float_bound=1)
    assert sa.secure_mean([100.5, 101.0, 100.0], terms=terms, broadcast=100.0).value == 100.5
    with pytest.raises(sa.InputError, match="needs a broadcast"):
        sa.secure_mean([0.0] * 3, terms=terms)


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (lambda: sa.secure_sum([1] * 3, 5, terms=sa.Terms(0)), "max_input cannot go with terms"),
        (lambda: sa.secure_sum([1] * 3, terms=sa.Terms(0), like=0), "like cannot go with terms"),
        (lambda: sa.secure_sum([1] * 3, terms=sa.Terms(0, mean=True)), "call secure_mean"),
        (lambda: sa.secure_mean([1] * 3, terms=sa.Terms(0)), "call secure_sum"),
        (lambda: sa.secure_mean([1] * 3, [1] * 3, terms=sa.Terms(0, mean=True)), "take no weights"),
        (
            lambda: sa.secure_mean([1] * 3, terms=sa.Terms(0, mean=True, max_weight=1)),
            "need weights",
        ),
        (lambda: sa.secure_sum([1] * 3, terms="terms.toml"), "Terms.load"),
    ],
)
def test_nothing_else_may_say_what_the_terms_do(call, fault):
    with pytest.raises(sa.InputError, match=fault):
        call()
