import re
import stat
import unicodedata
from pathlib import Path

import pytest

from support import python

NAMES = ["hub", "ann", "Zoë", "病院 2"]
CREATE = "roster", "--server", "hub.pub", "--out", "r.toml", "ann.pub", "Zoë.pub", "病院 2.pub"


@pytest.fixture
def listing(cli):
    for name in NAMES:
        assert cli("keygen", name).status == 0
    return cli(*CREATE).out


def members(listing):
    return dict(
        re.findall(r"(?m)^[0-9a-f ]{49}  (?=(?:server|client|aggregator) +(.*))(\w+)", listing)
    )


def test_key_files_are_private_and_never_overwritten(cli):
    made = cli("keygen", "ann", "--dir", "keys/new")
    key = Path("keys/new/ann.key")
    before = key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert re.search(r'secret = "(\w+)"', before.decode())[1] not in made.out + made.err
    assert cli("keygen", "ann", "--dir", "keys/new").refuses("never overwritten")
    assert key.read_bytes() == before
    key.unlink()
    assert cli("keygen", "ann", "--dir", "keys/new").refuses("ann.pub exists")
    assert not key.exists()


@pytest.mark.parametrize("name", ["../up", "", " padded", "a\nb", "x" * 65])
def test_bad_names(cli, name):
    assert cli("keygen", name).refuses("name")


def test_names_with_joiners_and_in_an_ascii_locale(cli, listing):
    assert cli("keygen", "a\u200cb").status == 0
    shown = python("-m", "secure_agg", "roster", "--from", "r.toml", PYTHONIOENCODING="ascii")
    assert r"Zo\xeb" in shown


def test_a_passphrase(cli, monkeypatch):
    assert cli("keygen", "hub", "--passphrase").refuses("SECURE_AGG_PASSPHRASE")
    monkeypatch.setenv("SECURE_AGG_PASSPHRASE", "café")
    for arguments in (["agg", "--passphrase"], ["hub"], ["ann"]):
        assert cli("keygen", *arguments).status == 0
    cli("roster", "--server", "hub.pub", "--aggregator", "agg.pub", "--out", "r.toml", "ann.pub")
    use = "aggregator", "--roster", "r.toml", "--key", "agg.key", "--state", "s", "--connect", "x"
    monkeypatch.setenv("SECURE_AGG_PASSPHRASE", unicodedata.normalize("NFD", "café"))
    assert cli(*use).refuses("HOST:PORT")  # The key has opened.
    monkeypatch.setenv("SECURE_AGG_PASSPHRASE", "cafe")
    assert cli(*use).refuses("passphrase is wrong")


def test_a_damaged_key_file_is_reported_by_line_and_not_by_content(cli, listing):
    text = Path("ann.key").read_text()
    secret = re.search(r'secret = "(\w+)"', text)[1]
    use = "aggregator", "--roster", "r.toml", "--key", "ann.key", "--state", "s", "--connect", "x"
    for spoilt, words in [
        (text.replace(f'"{secret}"', secret), "line 5"),
        (text.replace(secret, secret[::-1]), "damaged"),
        (text.replace("secret =", f"{secret} = 1\nsecret ="), "unknown field"),
        (text.replace("version = 1", "version = 2"), "upgrade"),
    ]:
        Path("ann.key").write_text(spoilt)
        done = cli(*use)
        assert done.refuses("ann.key", words)
        assert secret[:12] not in done.err
    assert cli("roster", "--server", "hub.key", "ann.pub").refuses("but a secure-agg-secret-key")


def test_the_roster_prints_the_fingerprints_that_keygen_did(cli, listing):
    fingerprint = cli("keygen", "agg").out.removesuffix("  agg\n")
    shown = cli("roster", "--from", "r.toml", "--aggregator", "agg.pub").out
    assert f"{fingerprint}  aggregator  agg" in shown
    assert members(listing) == dict(zip(NAMES, ["server", *["client"] * 3], strict=True))


def reordered(text):
    head, *clients = text.split("[[clients]]")
    return "\n[[clients]]".join([head, *reversed(clients)])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: unicodedata.normalize("NFD", text).encode(),
        lambda text: ("# Ours\n" + text.replace("\n", "  # note\n").rstrip()).encode(),
        lambda text: reordered(text).encode(),
    ],
)
def test_a_roster_reads_the_same_however_it_was_saved(cli, listing, resave):
    Path("r.toml").write_bytes(resave(Path("r.toml").read_text(encoding="utf-8")))
    assert cli("roster", "--from", "r.toml").out == listing


def test_edits_that_go_wrong_say_where(cli, listing):
    text = Path("r.toml").read_text(encoding="utf-8")
    keys = re.findall(r"sa1-\w+", text)
    lines = [n for n, line in enumerate(text.split("\n"), 1) if line == "[[clients]]"]
    for edit, words in [
        (text.replace('"Zoë"', '"ANN"'), ["duplicate name", *(f"line {n}" for n in lines[:2])]),
        (text.replace(keys[3], keys[1]), ["duplicate key", f"line {lines[0]}", f"line {lines[2]}"]),
        (text.replace(keys[1], keys[1][:-1]), ["damaged", f"line {lines[0]}"]),
        (text.replace("min_clients", "min_client"), ["unknown field 'min_client'"]),
        (text.replace("min_clients = 3", 'min_clients = "3"'), ["whole number"]),
        (text.replace("[server]", "[server"), ["line", "not valid TOML"]),
        (text.replace('name = "ann"', ""), ["'name' is missing", f"line {lines[1]}"]),
    ]:
        Path("edited.toml").write_text(edit, encoding="utf-8")
        assert cli("roster", "--from", "edited.toml").refuses("edited.toml", *words)
    Path("edited.toml").write_bytes(text.encode("cp1252", "replace"))
    assert cli("roster", "--from", "edited.toml").refuses("line", "save the file as UTF-8")
    assert cli(*CREATE, "ann.pub").refuses("duplicate", "ann.pub")


def test_members_are_added_removed_and_rotated(cli, listing):
    def change(*arguments):
        return cli("roster", "--from", "r.toml", "--out", "r.toml", *arguments)

    cli("keygen", "dan")
    assert list(members(change("dan.pub", "--remove", "Zoë").out)) == [
        "hub",
        "ann",
        "dan",
        "病院 2",
    ]
    new = cli("keygen", "ann", "--dir", "new").out[:49]
    assert f"{new}  client      ann" in change("--rotate", "new/ann.pub", "--min-clients", 2).out
    assert change("--remove", "nobody").refuses("no member named 'nobody'")
    assert "min_clients=2" in cli("roster", "--from", "r.toml").out


def test_rewriting_a_roster_loses_nothing(cli, listing):
    edited = "# Agreed in May\n" + Path("r.toml").read_text().replace("old = 2", "old = 3")
    Path("r.toml").write_text(edited)
    assert "threshold=3" in cli(*CREATE).out
    assert Path("r.toml.bak").read_text() == edited
    assert cli("roster", "--from", "r.toml", "--out", "ann.key").refuses("not overwritten")


def test_a_new_rosters_minimum_outnumbers_the_members_that_may_collude(cli):
    for number in range(21):
        cli("keygen", f"m{number}")
    clients = [f"m{number}.pub" for number in range(1, 21)]
    assert "min_clients=6" in cli("roster", "--server", "m0.pub", *clients).out


def test_the_roster_says_how_many_may_be_absent_and_what_is_not_saved(cli, listing):
    shown = cli("roster", "--from", "r.toml")
    assert shown.err.splitlines() == [
        f"{name}: none of the 3 clients may be absent" for name in ("pairwise", "all-or-nothing")
    ]
    for name in ("dan", "eve", "agg"):
        cli("keygen", name)
    grown = cli("roster", "--from", "r.toml", "--aggregator", "agg.pub", "dan.pub", "eve.pub")
    assert grown.out.endswith("the whole roster\n")
    assert grown.err.splitlines() == [
        "pairwise: up to 1 of the 5 clients may be absent",
        "two-server: up to 2 of the 5 clients may be absent",
        "paillier: up to 2 of the 5 clients may be absent",
        "all-or-nothing: none of the 5 clients may be absent",
        "prio3: up to 2 of the 5 clients may be absent",
        "not saved: give --out FILE to write this roster",
    ]
    assert "no round can run" in cli("roster", "--from", "r.toml", "--remove", "ann").err
    assert "not saved" not in cli("roster", "--from", "r.toml", "--out", "r.toml", "dan.pub").err
