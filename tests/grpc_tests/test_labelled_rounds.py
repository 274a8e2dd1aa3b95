"""Labels between machines: in results and output files, and with release 0.2."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import released
import secure_agg as sa
from deployment import CLIENTS
from labelled import BY_XY, FROM_02, MIXED, ROWS
from secure_agg._cli.terms_summary import fingerprint

release_02 = released.release_02
PRELUDE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
import pandas as pd, secure_agg as sa
from labelled import *
"""
START = pd.DataFrame({"w": [100.0, 0], "v": [-50.0, 7]}, ["a", "b"])
UPDATES = {"mean": True, "updates": True, "float_bound": 0.7, "clip": True}


@pytest.fixture
def old(deployment, release_02, tmp_path):
    def start(name, code):
        (script := tmp_path / "old.py").write_text(PRELUDE + code)
        arguments = deployment.roster, deployment.key(name), deployment.address
        process = deployment.enter_context(release_02.start(script, *arguments, cwd=tmp_path))
        deployment.callback(process.kill)
        return process

    return start


def test_members_get_the_labels_and_each_columns_dtype(deployment):
    days = pd.date_range("2020-01-01", periods=2, name="day")
    table = pd.DataFrame({("y", "count"): [2**60 + 1, 1], ("y", "sum"): [0.5, 1]}, days)
    value = {"table": table, "counts": ROWS[["y", "x"]].value_counts(), "n": 1}
    runs = [deployment.join(name, value, rounds=1) for name in CLIENTS]
    like = {**value, "counts": BY_XY}
    result = deployment.server().sum(like=like, float_bound=4, share_result=True)
    outcome = runs[0].result(60)[0]
    assert outcome.value["table"].tolist() == result.value["table"].tolist()
    for found in (result.labelled, outcome.labelled):
        pd.testing.assert_frame_equal(found["table"], table * 4, check_exact=True, check_freq=False)
        pd.testing.assert_series_equal(found["counts"], BY_XY.add([0, 12, 0, 4]))
        assert found["n"] == 4


def test_a_members_own_names_count_when_the_server_gives_none(deployment):
    counts = ROWS[["y", "x"]].value_counts()
    for name in CLIENTS:
        client = deployment.client(name, policy=sa.Policy(terms=[sa.Terms(BY_XY)]))
        deployment.threads.submit(client.run, lambda _: counts)
    result = deployment.server().sum(like=BY_XY.rename_axis([None, None]))
    assert result.value.tolist() == [0, 12, 0, 4]


def test_serve_and_join_write_the_labels_beside_the_result(cli, deployment):
    sa.Terms({"counts": BY_XY}).save("t.toml")
    np.savez("ann.npz", counts=[1, 0, 0, 0])
    for name in CLIENTS[1:]:
        deployment.join(name, {"counts": ROWS[["y", "x"]].value_counts()})
    join = deployment.command(
        "join", "ann", Path("ann.npz").resolve(), "--out", Path("own.npz").resolve()
    )
    common = "--roster", "roster.toml", "--key", "hub.key", "--listen", deployment.address
    done = cli("serve", *common, "--terms", "t.toml", "--out", "sum.npz", "--share-result")
    assert (done.status, join.wait(60)) == (0, 0)
    for name in ("sum.npz", "own.npz"):
        assert np.load(name)["counts"].tolist() == [1, 9, 0, 3]
        assert json.loads(Path(f"{name}.labels.json").read_text())["tensors"] == {
            "counts": [{"labels": [[0, 0], [0, 1], [1, 0], [1, 1]], "names": ["x", "y"]}]
        }


def test_a_member_of_02_takes_part_wherever_it_is_right(deployment, old, tmp_path):
    plain = str(sa.Terms({"s": START["w"], "t": START}, float_bound=1))
    member = old(
        "dan",
        f"""
from secure_agg._cli.terms_summary import fingerprint
assert str(sa.Terms(MIXED)) == FROM_02
assert fingerprint(sa.Terms(MIXED)) == {fingerprint(sa.Terms(MIXED))!r}
start = pd.DataFrame({START.to_dict()})
assert str(sa.Terms({{"s": start["w"], "t": start}}, float_bound=1)) == {plain!r}
values = iter([MIXED[::-1], MIXED.to_frame(), start["w"] + 0.1])
outcomes = sa.Client(*sys.argv[1:]).run(lambda _: next(values), rounds=3)
print(outcomes[1].value.tolist())
""",
    )
    for name in CLIENTS[:3]:
        values = iter([MIXED, MIXED.to_frame(), START["w"] + 0.1])
        deployment.join(name, lambda _, values=values: next(values))
    server, fourfold = deployment.server(timeout=60), [4, 8, 12, 16, 20]
    assert server.sum(like=MIXED).value.tolist() == fourfold
    assert server.sum(like=MIXED.to_frame(), share_result=True).labelled[0].tolist() == fourfold
    result = server.aggregate(sa.Terms(START["w"], **UPDATES), START["w"][::-1], require_all=True)
    np.testing.assert_allclose(result.value, [100.1, 0.1])
    assert member.communicate(timeout=60)[0] == f"{[[x] for x in fourfold]}\n"


def test_a_member_of_02_is_too_old_where_its_sum_could_be_wrong(deployment, old):
    old("dan", "sa.Client(*sys.argv[1:]).run(lambda _: BY_XY)")
    alike = pd.Series(0, pd.Index(["nan", np.nan], dtype=object))
    for name in CLIENTS[:3]:
        values = iter([BY_XY, alike, START])
        deployment.join(name, lambda _, values=values: next(values))
    server = deployment.server(timeout=60)
    assert "matching levels by name" in server.sum(like=BY_XY).report.reasons["dan"]
    assert "spelt alike" in server.sum(like=alike).report.reasons["dan"]
    result = server.aggregate(sa.Terms(START, **UPDATES), START[::-1])
    assert "updates to a DataFrame" in result.report.reasons["dan"]
    np.testing.assert_allclose(result.labelled, START)


def test_a_server_of_02_with_its_file_of_terms(deployment, old, tmp_path):
    (tmp_path / "t.toml").write_text(FROM_02)
    old(
        "hub",
        "with sa.Server(*sys.argv[1:]) as server:\n"
        "    server.aggregate(sa.Terms.load('t.toml'), share_result=True)",
    )
    runs = []
    for name, terms in zip(
        CLIENTS, [sa.Terms(MIXED), sa.Terms.load(tmp_path / "t.toml")] * 2, strict=True
    ):
        client = deployment.client(name, policy=sa.Policy(terms=[terms]))
        runs.append(deployment.threads.submit(client.run, lambda _: MIXED[::-1], rounds=1))
    total = runs[0].result(60)[0].labelled
    assert (total.tolist(), total.index[1]) == ([4, 8, 12, 16, 20], pd.Interval(0, 18))
