import collections
import dataclasses

import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from secure_agg_crypto.terms.fingerprints import fingerprint
from support import ROOT

W = np.float32([1, 2])
Pair = collections.namedtuple("Pair", "w mask")


class Unreadable:
    def __array__(self, *_, **__):
        raise AssertionError("an excluded tensor was read")


def test_excluded_tensors_may_be_anything_or_absent():
    masks = [{"mask": Unreadable()}, {"mask": np.full(2, -np.inf)}, {"head": {"mask": "x"}}, {}]
    values = [{"w": W, **mask} for mask in masks]
    plain = sa.secure_sum([{"w": W}] * 4, float_bound=2)
    for like in (None, *values):
        result = sa.secure_sum(values, like=like, float_bound=2, exclude=["*mask"])
        assert {key: x.tolist() for key, x in result.value.items()} == {"w": [4, 8]}
        assert result.report.upload_bytes == plain.report.upload_bytes


def test_other_keys_are_still_refused():
    with pytest.raises(sa.InputError, match="the key 'head' is not expected"):
        sa.secure_sum([{"n": 1}] * 2 + [{"n": 1, "head": {"mask": 0, "b": 0}}], exclude="*mask")


@pytest.mark.parametrize(
    ("value", "exclude", "total", "filled"),
    [
        ([1, "x", 2], "1", {0: 3, 2: 6}, [3, "x", 6]),
        ((1, 2, None), "2", (3, 6), (3, 6, None)),
        (Pair(1, 2), "mask", {"w": 3}, Pair(3, 2)),
        ({"a": 1, "opt": {"m": [2]}}, "opt", {"a": 3}, {"a": 3, "opt": {"m": [2]}}),
        ({"w[0]": 1, "b": 2}, "w[0]", {"b": 6}, {"w[0]": 1, "b": 6}),
        ([1] * 301, "300", [3] * 300, [3] * 300 + [1]),
    ],
)
def test_containers(value, exclude, total, filled, tmp_path):
    terms = sa.Terms(value, exclude=[exclude])
    assert terms == dataclasses.replace(sa.Terms(total), exclude=[exclude])
    terms.save(tmp_path / "terms.toml")
    for agreed in (terms, sa.Terms.load(tmp_path / "terms.toml")):
        result = sa.secure_sum([value] * 3, terms=agreed).value
        assert result == total
        assert sa.cast_like(result, value, partial=True) == filled


def test_a_cast_is_partial_only_if_asked_and_takes_no_strangers():
    template = {"w": W, "mask": np.full(2, -np.inf)}
    made = sa.cast_like({"w": [3, 4]}, template, partial=True)
    assert made["mask"].tolist() == [-np.inf] * 2
    assert not np.shares_memory(made["mask"], template["mask"])
    with pytest.raises(sa.InputError, match="'mask' is missing"):
        sa.cast_like({"w": W}, template)
    with pytest.raises(sa.InputError, match="'v' is not expected"):
        sa.cast_like({"v": W}, template, partial=True)


def test_a_column():
    frame = pd.DataFrame({"who": ["p", "q"], "n": [1, 2], "m": [3, 4]}, index=["a", "b"])
    result = sa.secure_sum([frame, frame[::-1], frame[["m", "n"]]], like=frame, exclude=["who"])
    assert result.labelled.to_dict("list") == {"n": [3, 6], "m": [9, 12]}
    filled = sa.cast_like(result.labelled, frame, partial=True)
    pd.testing.assert_frame_equal(filled, frame.assign(n=[3, 6], m=[9, 12]))
    later = dataclasses.replace(sa.Terms(frame[["n", "m"]]), exclude=["n"])
    assert sa.secure_sum([frame[["n", "m"]]] * 3, terms=later).labelled.to_dict("list") == {
        "m": [9, 12]
    }


def test_weights_updates_and_bounds_that_name_what_is_excluded():
    start = {"w": W, "mask": np.full(2, np.nan)}
    values = [start | {"w": W + step} for step in (0, 0.5, 1)]
    options = {"float_bound": {"w": 1, "mask": 1}, "max_weight": 2, "exclude": ["mask"]}
    mean = sa.secure_mean(values, [1, 1, 2], like=start, updates=True, **options).value
    assert mean == {"w": pytest.approx(W + 0.625)}


def test_privacy_points_batch_norm_to_exclude():
    value = {"w": W, "bn.num_batches_tracked": 7}
    options = {"l2_bound": 3, "privacy": sa.Privacy(1, 1e-6)}
    with pytest.raises(sa.InputError, match=r"exclude '\*num_batches_tracked'"):
        sa.secure_sum([value] * 5, **options)
    result = sa.secure_sum([value] * 5, exclude=["*num_batches_tracked"], **options)
    assert list(result.value) == ["w"]
    assert list(result.report.noise_stds) == ["value['w']"]


def test_under_privacy_a_tally_of_excluded_keys_alone_is_not_refused():
    tallies = [{"t": collections.Counter(text)} for text in ("x", "", "ax", "xb", "a")]
    privacy = sa.Privacy(1, 1e-6, sensitivity=1)
    result = sa.secure_sum(tallies, like={"t": {"a": 0}}, privacy=privacy, exclude=["t.x"])
    assert len(result.report.included) == 5


def test_records():
    records = sa.Records(1000, lambda at: {"g": np.ones((len(at), 2)), "id": Unreadable()})
    privacy = sa.Privacy(2, 1e-5, sampling_rate=1)
    options = {"like": {"g": W}, "l2_bound": 2, "privacy": privacy, "exclude": ["id"]}
    assert sa.secure_sum([records] * 3, **options).value == {"g": pytest.approx([3000] * 2, abs=99)}


@pytest.mark.parametrize("exclude", [[3], [""], {"a": 1}, 5, b"a", ["\x1b"], ["a" * 1001]])
def test_bad_patterns(exclude):
    with pytest.raises(sa.InputError, match="exclude takes"):
        sa.Terms({"a": 0}, exclude=exclude)


@pytest.mark.parametrize("like", [0, {"a": [0]}])
def test_something_must_be_left(like):
    with pytest.raises(sa.InputError, match="exclude leaves no tensor"):
        sa.Terms(like, exclude=["*"])


def test_a_value_that_holds_itself():
    value = {"a": [0]}
    value["a"].append(value)
    with pytest.raises(sa.InputError, match="contains itself"):
        sa.Terms(value, exclude=["b"])


def test_the_frozen_file_and_its_fingerprint():
    like, bounds = {"w": W, "loss": 0.0}, {"l2_bound": 1, "float_bound": {"loss": 100}}
    path = ROOT / "tests/fixtures/excluding.toml"
    terms = sa.Terms(like | {"mask": W}, exclude=["mask", "*.bias", "mask"], **bounds)
    assert terms == sa.Terms.load(path) != sa.Terms(like, **bounds)
    assert str(terms) == path.read_text()
    assert (
        fingerprint(terms)
        == "9852 1e6d cf5c 3185 3d86 a2de 6a30 b502 a944 c891"
        != fingerprint(sa.Terms(like, **bounds))
    )


def test_a_policy_holds_the_server_to_the_patterns():
    policy = sa.Policy(terms=[sa.Terms({"n": 0}, exclude=["a"])])
    server = sa.ServerRound(sa.Terms({"n": 0}, exclude=["b"]), ["x", "y", "z"])
    with pytest.raises(sa.ProtocolError, match="exclude is"):
        sa.ClientRound("x", lambda _: {"n": 1}, policy=policy).answer(dict(server.requests())["x"])


def test_between_machines(deployment):
    server = deployment.server()
    for name in ("ann", "bob", "cat", "dan"):
        deployment.join(name, {"w": W, "own": Unreadable()}, rounds=1)
    result = server.mean({"w": W, "rate": "fast"}, float_bound={"*": 2}, exclude=["own", "rate"])
    assert result.value == {"w": pytest.approx(W)}


def test_a_collection_with_lists_and_a_bound_outside_the_norm(deployment):
    value = {"w": [0.25] * 300, "loss": 4.0, "a": W, "mask": Unreadable()}
    options = {"name": "june", "l2_bound": 9, "float_bound": {"loss": 9}, "exclude": ["mask"]}
    terms, turned = (sa.Terms(x, **options) for x in (value, dict(reversed(value.items()))))
    own = {"roster": deployment.roster, "protocol": "all-or-nothing"}
    with sa.Collection(terms, key=deployment.key("hub"), **own) as collection:
        for name in ("ann", "bob", "cat", "dan"):
            collection.add(sa.submit(turned, value, key=deployment.key(name), **own))
        collection.close()
        total = {"w": [1.0] * 300, "loss": 16, "a": 4 * W}
        assert collection.result.value == {k: pytest.approx(x, abs=1e-5) for k, x in total.items()}


def test_updates_refuse_a_broadcast_with_an_excluded_column():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    with pytest.raises(sa.InputError, match="the broadcast.*labels must be those of like"):
        sa.secure_mean([frame] * 3, like=frame, updates=True, float_bound=1, exclude=["b"])
