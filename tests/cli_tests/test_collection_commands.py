"""`submit`, `collect`, `release` and evidence in `log`, by file and in this process."""

import datetime
import json
import shutil
import sqlite3
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import secure_agg as sa
from deployment import CLIENTS
from secure_agg._model_files import numpy_files
from secure_agg._records import record
from secure_agg_crypto.identity import key_files

VALUES = {
    x: {"n": np.int16([i, 10 * i]), "w": np.float32([i / 4])} for i, x in enumerate(CLIENTS, 1)
}
ALONE = "--protocol", "all-or-nothing"
VERIFY = "log", "--roster", "roster.toml", "--verify"


class Commands:
    def __init__(self, cli):
        self.cli = cli
        self.agree()
        for name, value in VALUES.items():
            np.savez(f"{name}.npz", **value)

    def agree(self, **options):
        sa.Terms(VALUES["ann"], name="May", **{"float_bound": 8} | options).save("t.toml")

    def run(self, verb, name, *more):
        own = "--roster", "roster.toml", "--key", f"{name}.key", "--terms", "t.toml"
        return self.cli(verb, *own, *more)

    def submit(self, name, *more, source=None):
        return self.run("submit", name, source or f"{name}.npz", "--out", f"{name}.sub", *more)

    def submitted(self, names, *more):
        assert [self.submit(name, *more).status for name in names] == [0] * len(names)
        return [f"{name}.sub" for name in names]

    def collect(self, *more, out="s.npz"):
        return self.run("collect", "hub", "--out", out, *more)

    def finish(self, *more, out="s.npz"):
        assert self.collect(*more, out=out).status == 4
        assert self.run("release", "agg", "--out", "reply", f"{out}.request").status == 0
        return self.collect(*more, "reply", out=out)


@pytest.fixture
def do(cli, deployment):
    return Commands(cli)


def total(path="s.npz"):
    return {name: array.tolist() for name, array in np.load(path).items()}


def test_files_come_over_days_and_a_bad_one_stops_nothing(do):
    files = do.submitted(CLIENTS, *ALONE)
    first = do.collect(*ALONE, files[0])
    assert first.status == 4
    assert "1 of 4 have submitted, and it stays open; missing: bob, cat, dan" in first.err
    whole = Path("bob.sub").read_bytes()
    bad = {"cut": whole[:-1], "empty": b"", "huge": whole + bytes(10**6), "text": b"hello"}
    for name, content in bad.items():
        Path(name).write_bytes(content)
    second = do.collect(*ALONE, *bad, "nowhere", ".", "ann.sub.receipt.json", "cat.sub")
    assert (second.status, do.collect(*ALONE, *bad).status) == (2, 1)
    refused = [line for line in second.err.splitlines() if line.startswith("refused")]
    reasons = "cut short", "not from a", "too large", "not from a", "No such file", "not a regular"
    assert all(reason in line for reason, line in zip(reasons, refused, strict=True))
    assert "missing: bob, dan" in second.err
    assert not Path("s.npz").exists()
    assert not Path("cut.receipt.json").exists()
    last = do.collect(*ALONE, *files, "cut", "--report", "r.json")
    assert (last.status, total()) == (0, {"n": [10, 100], "w": [2.5]})
    assert last.err.endswith("wrote s.npz, from all 4 clients\n")
    report = json.loads(Path("r.json").read_text())
    assert (report["included"], report["protocol"]) == (list(CLIENTS), "all-or-nothing")


def test_the_deadline_a_correction_and_the_aggregators_visit(do):
    early = do.collect(*do.submitted(CLIENTS[:2]), "--until", "now")
    assert early.status == 4
    assert "stays open, past the deadline, since 3 are needed" in early.err
    assert do.submit("ann", source="dan.npz").refuses("already submitted", "--replace")
    assert do.submit("ann", "--replace", source="dan.npz").status == 0
    assert do.collect("ann.sub", *do.submitted(["cat"]), "--until", "2999-01-01").status == 4
    assert do.collect("dan.sbu", "--until", "now").status == 2
    assert not Path("s.npz.request").exists()
    done = do.finish("--until", "2001-01-01T00:00Z")
    assert (done.status, total()["n"]) == (0, [9, 90])
    assert done.err.count("the result is partial") == 1
    assert "it is late" in do.collect(*do.submitted(["dan"])).err
    assert total()["n"] == [9, 90]


def test_a_time_without_a_zone_is_local(do, monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "XXX-9")
            time.tzset()
            assert (
                "until 2999-05-31T17:00:00+09:00" in do.collect("--until", "2999-05-31 17:00").err
            )
            assert "until 2999-05-31T23:59:59+09:00" in do.collect("--until", "2999-05-31").err
            soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
            assert "past the" in do.collect("--until", f"{soon:%Y-%m-%dT%H:%M}").err
            assert "past the" not in do.collect("--until", soon.isoformat()).err
    finally:
        time.tzset()
    for text in ("Friday", "31/05/2030", "", "0001-01-01T00:00+14:00"):
        assert do.collect("--until", text).refuses("--until takes")


def test_bad_arguments_are_refused_before_anything_is_recorded(do):
    for out in ("no/such.sub", "ann.npz", "ann.key", "t.toml"):
        assert do.submit("ann", "--out", out).refuses(out)
    assert do.run("submit", "ann", "ann.npz").refuses("--to URL or --out")
    assert do.run("submit", "ann", "ann.npz", "--to", "ftp://127.0.0.1").status == 2
    assert do.submit("ann", "--weight", 2).refuses("leave out --weight")
    assert do.submit("ann", "--like", "bob.npz").refuses("--like is for terms with updates")
    assert do.submit("ann", "--protocol", "pairwise").refuses("pairwise", "cannot serve")
    assert do.submit("ann", "--replace", *ALONE).refuses("--replace cannot go with")
    assert do.collect(out="no/such.npz").refuses("cannot write")
    assert do.collect("--report", "s.npz.signed.json").refuses("the same file")
    assert do.collect("--share-result").refuses("needs --listen")
    assert do.run("release", "agg", "--out", "reply").refuses("REQUEST")
    assert do.run("release", "agg", "--out", "no/reply", "ann.npz").refuses("cannot write")
    sa.Terms(VALUES["ann"], float_bound=8).save("t.toml")
    assert do.submit("ann").refuses("t.toml has none", "--name")
    assert not list(Path().glob("*.state"))


def test_a_failed_write_is_repeated_from_the_state(do, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    files = do.submitted(CLIENTS, *ALONE)
    with monkeypatch.context() as patch:
        patch.setattr(numpy_files, "write_npz", full)
        failed = do.collect(*ALONE, *files)
    assert failed.status == 3
    assert "No space left on device; nothing is lost" in failed.err
    assert (do.collect(*ALONE).status, total()["n"]) == (0, [10, 100])


def test_a_sum_that_outgrows_its_dtype_is_written_without_the_cast(do):
    for name in CLIENTS:
        np.savez(f"{name}.npz", **VALUES[name] | {"n": np.int16([30000, 1])})
    assert do.collect(*ALONE, *do.submitted(CLIENTS, *ALONE), "--keep-dtypes").status == 3
    assert (do.collect(*ALONE).status, total()["n"]) == (0, [120000, 4])


def test_weighted_updates_need_one_starting_model(do):
    do.agree(mean=True, updates=True, max_weight=10)
    start = "--like", "ann.npz"
    assert do.submit("ann", "--weight", 1).refuses("needs --like")
    assert do.submit("ann", *start).refuses("give --weight")
    assert do.collect().refuses("needs --like")
    for weight, name in enumerate(CLIENTS[:3], 1):
        do.submitted([name], *start, "--weight", weight)
    do.submitted(["dan"], "--like", "bob.npz", "--weight", 4)
    assert "another starting model" in do.collect(*start, "dan.sub").err
    assert do.finish(*start, "ann.sub", "bob.sub", "cat.sub", "--until", "now").status == 0
    assert total()["w"] == pytest.approx([(1 + 4 + 9) / 4 / 6], abs=1e-5)


def test_a_budget_counts_each_correction(do):
    terms = sa.Terms(np.float32([0]), name="May", l2_bound=1, privacy=sa.Privacy(1, 1e-6))
    terms.save("t.toml")
    np.save("x.npy", np.float32([0.5]))
    budget = "--epsilon", 1.2, "--delta", 1e-6
    assert do.submit("ann", *budget, source="x.npy").status == 0
    over = do.submit("ann", *budget, "--replace", source="x.npy")
    assert over.status == 1
    assert "budget" in over.err
    assert do.submit("ann", *budget, source="x.npy").status == 0
    assert "over 1 upload with noise" in do.cli("log", "--state", "ann.key.state").out


def test_labels_are_written_beside_the_result(do):
    sa.Terms(pd.Series([0, 0], ["flu", "cold"]), name="May").save("t.toml")
    for name in CLIENTS:
        np.save(f"{name}.npy", np.int64(VALUES[name]["n"]))
        assert do.submit(name, source=f"{name}.npy").status == 0
    assert do.finish(*(f"{name}.sub" for name in CLIENTS)).status == 0
    assert total() == {"value": [10, 100]}
    assert '["flu", "cold"]' in Path("s.npz.labels.json").read_text()
    assert do.cli(*VERIFY, "s.npz.signed.json", "--result", "s.npz").status == 0


def test_model_folders_are_checked_written_once_and_verifiable(do):
    for name, value in VALUES.items():
        Path(name).mkdir()
        safetensors.numpy.save_file(value, f"{name}/model.safetensors")
        Path(name, "config.json").write_text('{"hidden_act": "relu"}')
    shutil.copytree("ann", "odd")
    Path("odd/config.json").write_text('{"hidden_act": "gelu"}')
    made = "--like", "ann", "--name", "May", "--mean", "--float-bound", 8, "--out", "t.toml"
    assert do.cli("terms", *made).status == 0
    assert do.submit("ann", source="odd").refuses("hidden_act")
    assert do.collect("--like", "odd", out="merged").refuses("hidden_act")
    assert do.collect("--like", "ann", out="bob").refuses("never replaced")
    assert [do.submit(name, source=name).status for name in CLIENTS] == [0] * 4
    assert do.finish(*(f"{x}.sub" for x in CLIENTS), "--like", "ann", out="merged").status == 0
    merged = safetensors.numpy.load_file("merged/model.safetensors")
    assert (merged["n"].dtype, merged["n"][1], merged["w"][0]) == (np.int16, 25, 0.625)
    Path("merged.signed.json").unlink()
    assert do.collect("--like", "ann", out="merged").status == 0
    assert do.collect("--like", "ann", out="bob").refuses("never replaced")
    assert do.cli(*VERIFY, "merged.signed.json", "--result", "merged").status == 0
    assert do.cli(*VERIFY, "merged.signed.json", "--result", "bob").status == 1


@pytest.mark.parametrize("cast", [(), ("--keep-dtypes",)])
def test_an_auditor_ties_a_published_file_to_its_round(do, cast):
    assert do.collect(*ALONE, *do.submitted(CLIENTS, *ALONE), *cast).status == 0
    assert np.load("s.npz")["n"].dtype == (np.int16 if cast else np.int64)
    signed = *VERIFY, "s.npz.signed.json"
    good = do.cli(*signed, "--result", "s.npz", "--terms", "t.toml")
    assert good.status == 0
    assert "contributors: ann, bob, cat, dan" in good.out
    assert "no tensors were checked" in do.cli(*signed).out
    changed = dict(np.load("s.npz"))
    changed["n"][0] += 1
    np.savez("changed.npz", **changed)
    Path("edited.json").write_text(Path("s.npz.signed.json").read_text().replace("May", "June"))
    do.agree(float_bound=9)
    others = "--from", "roster.toml", "--remove", "agg", "--out", "other.toml"
    assert do.cli("roster", *others).status == 0
    for arguments, cause in {
        (*signed, "--result", "changed.npz"): "is not the result",
        (*signed, "--terms", "t.toml"): "other terms",
        (*signed, "--roster", "other.toml"): "another roster",
        (*VERIFY, "edited.json"): "has been changed",
    }.items():
        bad = do.cli(*arguments)
        assert (bad.status, bad.out, cause in bad.err) == (1, "", True)
    assert do.cli(*VERIFY, "ann.sub.receipt.json", "--result", "s.npz").refuses("is a receipt")


def test_a_mailed_receipt_is_kept_shown_and_verified(do):
    do.collect(*ALONE, *do.submitted(CLIENTS, *ALONE))
    add = "log", "--roster", "roster.toml", "--key", "ann.key", "--add"
    mailed = b"\xef\xbb\xbf" + Path("ann.sub.receipt.json").read_bytes().replace(b"\n", b"\r\n")
    Path("mailed.json").write_bytes(mailed)
    assert do.cli(*add, "bob.sub.receipt.json").status == 1
    assert [do.cli(*add, x).status for x in ("mailed.json", "s.npz.signed.json")] == [0, 0]
    shown = "log", "--state", "ann.key.state"
    assert do.cli(*shown).out.count("signed by hub") == 2
    (entry,) = json.loads(do.cli(*shown, "--json").out)
    assert [x["kind"] for x in entry["evidence"]] == ["receipt", "result"]
    assert entry["outcome"] == "included"
    swapped = "--server", "agg.pub", "--out", "other.toml", *(f"{x}.pub" for x in CLIENTS)
    assert do.cli("roster", *swapped).status == 0
    assert "not signed by the roster's server" in do.cli(*shown, "--roster", "other.toml").err
    db = sqlite3.connect("ann.key.state/rounds.sqlite", isolation_level=None)
    db.execute("UPDATE evidence SET text = replace(CAST(text AS TEXT), 'May', 'June')")
    db.close()
    damaged = do.cli(*shown)
    assert (damaged.status, damaged.out.count("NOT VALID")) == (1, 2)


def test_only_a_receipt_makes_it_submitted_and_then_nothing_is_sent_again(do, deployment):
    def outcomes():
        return [
            x["outcome"]
            for x in json.loads(do.cli("log", "--state", "ann.key.state", "--json").out)
        ]

    do.submit("ann")
    do.submit("ann", "--replace", source="bob.npz")
    assert outcomes() == ["submission made", "replacement made"]
    do.collect("ann.sub")
    do.cli("log", "--roster", "roster.toml", "--key", "ann.key", "--add", "ann.sub.receipt.json")
    assert outcomes() == ["submission made", "submitted"]
    nobody = "--to", f"http://{deployment.address}", "--timeout", 1
    again = do.run("submit", "ann", "bob.npz", *nobody)
    assert (again.status, "already submitted to 'May'" in again.out + again.err) == (0, True)


def test_last_weeks_file_can_be_held_back(do):
    do.submit("ann")
    sa.Terms(VALUES["ann"], name="June", float_bound=8).save("t.toml")
    held = do.submit("ann", "--skip-unchanged")
    assert (held.status, "--skip-unchanged keeps it" in held.err) == (2, True)
    assert do.submit("ann", "--skip-unchanged", source="bob.npz").status == 0


def test_a_passphrase_and_a_state_folder(do, monkeypatch):
    monkeypatch.setattr(key_files, "_MEMORY", 2**13)
    key_files.generate_key("eve", ".", passphrase="words")
    assert do.cli("roster", "--from", "roster.toml", "--out", "roster.toml", "eve.pub").status == 0
    assert do.submit("eve", source="ann.npz").refuses("passphrase")
    monkeypatch.setenv("SECURE_AGG_PASSPHRASE", "words")
    assert do.submit("eve", "--state", "mine", source="ann.npz").status == 0
    assert "1 of 5" in do.collect("eve.sub", "--state", "theirs").err
    assert "submission made" in do.cli("log", "--state", "mine").out
    assert not list(Path().glob("*.state"))


def test_an_older_roster_can_allow_the_protocol(do):
    roster = Path("roster.toml")
    roster.write_text(roster.read_text().replace('"all-or-nothing",', ""))
    assert "all-or-nothing" in (refused := do.submit("ann", *ALONE)).err
    assert refused.status
    change = "roster", "--from", roster, "--out", roster, "--allow-protocol"
    assert do.cli(*change, "all-or-none").refuses("all-or-none")
    assert do.cli(*change, "all-or-nothing").status == 0
    assert do.submit("ann", *ALONE).status == 0


def test_a_receipt_is_kept_for_a_submission_that_the_record_has_discarded(do, monkeypatch):
    monkeypatch.setattr(record, "KEPT_ANSWER_BYTES", 10)
    do.submit("ann")
    do.collect(*do.submitted(["ann"]))  # The newest is kept, whatever its size.
    sa.Terms(VALUES["ann"], name="June", float_bound=8).save("t.toml")
    do.submit("ann")
    own = "--roster", "roster.toml", "--key", "ann.key"
    assert do.cli("log", *own, "--add", "ann.sub.receipt.json").status == 0
    do.agree()
    assert "too long ago" in do.submit("ann").err


def test_an_earlier_results_labels_do_not_stay(do):
    Path("s.npz.labels.json").write_text('{"format": "secure-agg-labels", "version": 1}')
    assert do.collect(*ALONE, *do.submitted(CLIENTS, *ALONE)).status == 0
    assert not Path("s.npz.labels.json").exists()


def test_a_folder_that_the_terms_cannot_vouch_for(do):
    Path("base").mkdir()
    safetensors.numpy.save_file(VALUES["ann"], "base/model.safetensors")
    Path("base/config.json").write_text('{"hidden_act": "relu"}')
    assert "are not compared with --like" in do.collect("--like", "base", out="merged").err
