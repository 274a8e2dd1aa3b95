import fnmatch
import random

import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from secure_agg_crypto.terms import patterns
from secure_agg_crypto.terms.terms import bounds_of
from support import on_restless_threads

ONE = np.ones(2)
MODEL = {"enc": {"w": ONE, "bias": ONE}, "dec": [ONE, {"bias": ONE}], "n": 3}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"*.bias": 2, "*": 1}, [1, 2, 1, 2]),
        ({"*.bias": 2, "enc.*": 3, "*": 1}, [3, 3, 1, 2]),
        ({"enc.*": 3, "*.bias": 2, "*": 1}, [3, 2, 1, 2]),
        ({"dec.1.bias": 4, "dec*": 3, "*": 1}, [1, 1, 3, 4]),
        ({"enc": 5, "*.bias": 2, "*": 1}, [5, 5, 1, 2]),
        ({"enc.w": 6, "enc": 5, "*": 1}, [6, 5, 1, 1]),
        ({"enc": {"b*": 7}, "dec": {0: 8}, "*": 1}, [1, 7, 8, 1]),
    ],
)
def test_which_rule_wins(given, expected):
    w, bias, first, last = expected
    spelt = {"enc": {"w": w, "bias": bias}, "dec": [first, {"bias": last}]}
    terms = sa.Terms(MODEL, float_bound=given)
    assert [bound.value for bound in bounds_of(terms)] == [*expected, None]
    assert terms == sa.Terms(MODEL, float_bound=spelt)


def test_a_real_key_is_no_pattern():
    with pytest.raises(sa.InputError, match=r"value\['ab'\]: floats need"):
        sa.Terms({"a*": ONE, "ab": ONE}, float_bound={"a*": 1})


@pytest.mark.parametrize("key", ["*.gamma", "enc.W", 7])
def test_a_pattern_that_matches_nothing_is_refused(key):
    with pytest.raises(sa.InputError, match="matches no float tensor; one is named 'enc.w'"):
        sa.Terms(MODEL, float_bound={"*": 1, key: 2})


def test_integers_columns_and_sensitivities_take_patterns():
    like = {"t": pd.DataFrame({"n_a": [1], "n_b": [1], "cost": [1]}), "x": 0}
    spelt = {"t": {"n_a": 1, "n_b": 1, "cost": 9}, "x": 9}
    short = {"*": 9, "t.n_*": 1}
    assert sa.Terms(like, max_input=short) == sa.Terms(like, max_input=spelt)
    one, other = (sa.Privacy(1, 1e-6, sensitivity=x) for x in (short, spelt))
    assert sa.Terms(like, privacy=one) == sa.Terms(like, privacy=other)


def test_a_long_list_is_taken_apart_only_if_its_numbers_differ():
    like = {"v": [0.5] * 300, "w": ONE}
    assert len(sa.Terms(like, float_bound={"v.*": 1, "*": 2}).like.leaves) == 2
    apart = sa.Terms(like, float_bound={"v.29?": 3, "*": 2})
    assert apart == sa.Terms(like, float_bound={"v": [2] * 290 + [3] * 10, "w": 2})


KEYS = [
    "it's",
    "a\"b'",
    "x']['y",
    "a\\b",
    "é\n",
    "w[0]",
    "\\é語😀\\u0041",
    "\0\x80\ud800\U000e0001",
]


@pytest.mark.parametrize("key", KEYS)
def test_any_text_key_is_its_own_name(key):
    (leaf,) = sa.Terms({"m": {key: [0]}}).like.leaves
    assert patterns.name_of(leaf) == f"m.{key}.0"


def test_threads_that_name_tensors_at_once_agree():
    leaves = sa.Terms(dict.fromkeys(KEYS, 0)).like.leaves
    found = on_restless_threads(lambda: sorted(map(patterns.name_of, leaves)))
    assert all(names == sorted(KEYS) for names in found)


def test_suggestions_cover_what_is_asked_and_no_more():
    parts = "attn.bias", "attn.c_attn.bias", "ln.weight", "w[0]", "*"
    every = [f"h.{layer}.{part}" for layer in range(12) for part in parts]
    assert patterns.suggest(every[::5], every) == ["*.attn.bias"]
    draw = random.Random(0)
    for _ in range(50):
        names = set(draw.sample(every, draw.randrange(len(every) + 1)))
        found = patterns.suggest(names, every)
        assert {name for x in found for name in every if fnmatch.fnmatchcase(name, x)} == names


@pytest.mark.parametrize("options", [{}, {"bits": 24}, {"precision_bits": 30}, {"clip": True}])
def test_a_tensor_with_its_own_bound_stays_outside_the_norm(options, tmp_path):
    values = [{"loss": 4.0, "w": np.array([0.6, 0.8]) * scale} for scale in (0.5, 1, 1.5)]
    bounds = {"l2_bound": 1, "float_bound": {"loss": 10}, "max_weight": 2}
    sa.Terms(values[0], mean=True, **bounds, **options).save(tmp_path / "terms.toml")
    result = sa.secure_mean(values, [2, 1, 1], terms=sa.Terms.load(tmp_path / "terms.toml"))
    assert result.value["loss"] == pytest.approx(4, abs=1e-4)
    assert result.value["w"] == pytest.approx([0.45, 0.6], abs=1e-4)
    assert result.report.clipped == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"float_bound": {"*": 1}}, "every float has one"),
        ({"privacy": sa.Privacy(1, 1e-6)}, "'loss'.*every tensor is noised or excluded"),
        ({"privacy": sa.Privacy(1, 1e-6, sampling_rate=0.5)}, "noised or excluded"),
    ],
)
def test_bounds_beside_the_norm_that_are_refused(options, words):
    with pytest.raises(sa.InputError, match=words):
        sa.Terms({"w": ONE, "loss": 0.0}, l2_bound=1, **{"float_bound": {"loss": 9}, **options})


@pytest.mark.parametrize("bounds", [{"float_bound": 1}, {"l2_bound": 4}])
def test_a_loose_max_weight_is_named(bounds):
    values = list(np.random.default_rng(0).uniform(-0.5, 0.5, (3, 50)))
    sa.secure_mean(values, [10] * 3, max_weight=10, bits=16, **bounds)
    with pytest.warns(RuntimeWarning, match="max_weight is 1,000 times the mean weight") as seen:
        sa.secure_mean(values, [10] * 3, max_weight=10_000, bits=16, **bounds)
    assert "tighter" not in str(seen[0].message)


def test_max_weight_is_not_blamed_where_it_costs_nothing():
    with pytest.warns(RuntimeWarning, match="tighter") as seen:
        sa.secure_mean([np.float32([1])] * 3, [1] * 3, max_weight=10_000, float_bound=1e6)
    assert "max_weight" not in str(seen[0].message)
