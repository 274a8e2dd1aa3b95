"""Terms files, a saved client and a round record of version 2. Every later release opens them."""

import json
import shutil

import numpy as np
import pytest

import secure_agg as sa
from support import ROOT


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/v2", tmp_path / "v2")


def test_the_terms_files_keep_their_meaning(stored):
    model = {"w": np.zeros((2, 3), np.float32), "b": np.zeros(3, np.float32), "steps": np.int64(0)}
    assert sa.Terms.load(stored / "model.toml") == sa.Terms(
        model,
        name="weekly model",
        mean=True,
        float_bound={"w": 8, "b": 0.5},
        clip=True,
        max_weight=1000,
        whole_weights=True,
        bits=16,
        updates=True,
    )
    privacy = sa.Privacy(1, 1e-6, sensitivity=1)
    cases = sa.Terms(np.zeros(3, np.int64), name="cases", max_input=1000, privacy=privacy)
    assert sa.Terms.load(stored / "cases.toml") == cases


def test_the_saved_client_goes_on_with_the_same_upload(stored):
    saved = (stored / "north.saved").read_bytes()
    client = sa.ClientRound("north", lambda _: np.int64([1, 2, 3]), saved=saved)
    reply = client.answer((stored / "upload.request").read_bytes())
    assert reply == (stored / "upload.reply").read_bytes()


@pytest.mark.parametrize(
    ("allow_repeats", "words"), [(False, "already uploaded"), (True, "past this member's privacy")]
)
def test_the_record_holds_its_name_and_its_spending(stored, cli, allow_repeats, words):
    (entry,) = json.loads(cli("log", "--state", stored, "--json").out)
    assert (entry["name"], entry["cohort"]) == ("cases", ["north", "south", "west"])
    terms = sa.Terms.load(stored / "cases.toml")
    policy = sa.Policy(terms=[terms], epsilon=1.2, delta=1e-6)
    client = sa.ClientRound(
        "north", pytest.fail, policy=policy, state=stored, allow_repeats=allow_repeats
    )
    request = dict(sa.ServerRound(terms, entry["cohort"]).requests())["north"]
    with pytest.raises(sa.ProtocolError, match=words):
        client.answer(request)
