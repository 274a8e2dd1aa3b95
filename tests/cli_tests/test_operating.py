"""Faults of the machine, files pasted from mail, and what operators see."""

import contextlib
import errno
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import typer

import secure_agg as sa
from deployment import CLIENTS, read_until
from secure_agg._cli.main import app
from secure_agg._model_files import rescue
from support import ROOT

TERMS = sa.Terms(np.int8([0]), max_input=100)
SUM = "sum", "x.npy", "x.npy", "x.npy", "--max-input", 100


@pytest.fixture
def serve(cli, deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    TERMS.save("t.toml")
    np.save("x.npy", np.int8([100]))
    common = "serve", "--roster", "roster.toml", "--key", "hub.key", "--listen", deployment.address
    return lambda *arguments: cli(*common, "--terms", "t.toml", *arguments)


def members(deployment, names=CLIENTS):
    return [deployment.join(name, np.int8([100])) for name in names]


def kept(done):
    assert done.status == 3, done.err
    path = Path(done.err.split("is kept as ")[1].strip())
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    return path


def test_serve_keeps_a_result_that_overflows_and_members_end_cleanly(deployment, serve):
    runs = members(deployment)
    path = kept(serve("--out", "s.npy", "--keep-dtypes"))
    assert (path.parent.parent.name, np.load(path).tolist()) == ("hub.key.state", [400])
    assert all(run.result(60)[0].included for run in runs)


@pytest.mark.parametrize(("failures", "status"), [(1, 3), (4, 0)])
def test_a_disk_that_fills_in_the_round(cli, serve, monkeypatch, failures, status):
    left, fsync = iter(range(failures)), os.fsync

    def full(descriptor):
        if next(left, None) is not None:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(rescue, "RETRY_SECONDS", 0)
    done = cli(*SUM, "--out", "s.npy")
    assert (done.status, "No space left" in done.err) == (status, True)
    assert np.load(kept(done) if status else "s.npy").tolist() == [300]
    assert len(list(Path().glob("secure-agg-unwritten-*"))) == bool(status)


def test_room_and_names_are_checked_before_the_round(cli, serve, monkeypatch):
    long = "n" * 300
    assert serve("--out", f"{long}.npy").refuses("too long")
    assert serve("--out", "s.npy", "--report", long).refuses("too long")
    assert cli("keygen", long[:60], "--dir", long).refuses("too long")
    assert cli("roster", "--from", "roster.toml", "--out", long).refuses("too long")
    usage = shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert serve("--out", "s.npy").refuses("s.npy", "10 free")


@pytest.mark.parametrize("flags", [[], ["--phases", "--gather-timeout", 60]])
def test_serve_stamps_its_status_and_ends_with_the_result(deployment, serve, flags):
    members(deployment, CLIENTS[:3])
    deployment.join("dan", None)
    shown = serve("--out", "s.npy", *flags).err
    assert re.search(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ listening on", shown, re.M)
    assert bool(re.search("phase +role", shown)) == bool(flags)
    included, _, warning, wrote = shown.splitlines()[-4:]
    assert (included, wrote[:11]) == ("included: ann, bob, cat", "wrote s.npy")
    assert "partial" in warning


@pytest.mark.parametrize("policy", [[], ["--terms", "t.toml"]])
def test_a_staying_member_reads_its_file_for_each_round(deployment, serve, policy):
    ann = deployment.command("join", "ann", "x.npy", "--stay", "--max-skips", 1, *policy)
    read_until(ann, "waiting for the server")
    for value, total in [(1, 301), (101, 300), (2, 302)]:
        np.save("x.npy", np.int8([value]))
        members(deployment, CLIENTS[1:])
        assert serve("--out", "s.npy", "--timeout", 30).status == 0
        assert np.load("s.npy").tolist() == [total]
    ann.terminate()
    assert "Traceback" not in ann.communicate(timeout=60)[1]
    assert ann.returncode == 130


def test_a_weekly_member_outlasts_other_terms_and_sits_out_with_an_old_file(deployment, serve):
    flags = "--stay", "--skip-unchanged", "--terms", "t.toml"
    ann = deployment.command("join", "ann", "x.npy", *flags)
    read_until(ann, "waiting for the server")

    def total(names=CLIENTS[1:]):
        members(deployment, names)
        assert serve("--out", "s.npy", "--timeout", 30).status == 0
        return np.load("s.npy").item()

    sa.Terms(np.int8([0]), max_input=101).save("t.toml")
    assert total() == 300
    read_until(ann, "staying for the next: the server's terms are not approved")
    TERMS.save("t.toml")
    assert (total(), total()) == (400, 300)
    read_until(ann, "so this member sits out")
    np.save("x.npy", np.int8([1]))
    deployment.join("dan", None)
    assert total(["bob", "cat"]) == 201
    assert "dan" in read_until(ann, "partial")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("arguments", "status"), [(["--version"], 2), (SUM, 3)])
def test_a_full_standard_output(serve, arguments, status):
    command = [sys.executable, "-m", "secure_agg", *map(str, arguments)]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr.count("error:")) == (status, 1)
    assert "No space left" in done.stderr.splitlines()[-1]
    assert "Exception" not in done.stderr


def test_a_damaged_record_is_one_line(cli, deployment, serve):
    members(deployment)
    serve("--out", "s.npy")
    record = Path("hub.key.state/rounds.sqlite")
    whole, draw = record.read_bytes(), random.Random(0)
    used = [i for i, byte in enumerate(whole) if byte]
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[draw.choice(used)] = draw.randrange(256)
        record.write_bytes(damaged)
        done = cli("log", "--state", record.parent, "--json")
        assert done.status == 0 or done.refuses("rounds.sqlite")
    for change in ("texts SET text = '7'", "texts SET text = '{'", "rounds SET name = x'ff'"):
        record.write_bytes(whole)
        with contextlib.closing(sqlite3.connect(record)) as db, db:
            db.execute(f"UPDATE {change}")
        assert cli("log", "--state", record.parent).refuses("rounds.sqlite", "damaged")


@pytest.mark.parametrize("file", ["roster.toml", "ann.pub", "ann.key", "t.toml"])
def test_a_pasted_file_is_diagnosed(cli, serve, file):
    command = {
        "roster.toml": ("roster", "--from", file),
        "ann.pub": ("roster", "--server", file),
        "ann.key": (
            "join",
            "x.npy",
            "--roster",
            "roster.toml",
            "--key",
            file,
            "--connect",
            "127.0.0.1:1",
        ),
        "t.toml": ("terms", "--from", file),
    }[file]
    text = Path(file).read_text()
    for pasted, line, cause in [
        (text.replace("version =", "version\u00a0="), 2, "no-break space"),
        (re.sub('"(.*)"', "\u201c\\1\u201d", text), 1, "curly quotes"),
        (f"```toml\n{text}```\n", 1, "code fence"),
        (f"{text}```", text.count("\n") + 1, "code fence"),
        (re.sub("(?m)^", "> ", text), 1, "mail quoting"),
        (text.replace("secure-", "secure-\n", 1), 1, "wrapped"),
        (text.replace("version = ", "version =\n"), 2, "wrapped"),
    ]:
        Path(file).write_text(pasted, encoding="utf-8")
        done = cli(*command)
        assert done.refuses(f"{file}, line {line}:", cause), done.err
        assert not re.search("[0-9a-f]{16}", done.err)


def test_bounds_of_other_number_types(deployment):
    server = deployment.server(timeout=60)
    for name in CLIENTS:
        deployment.join(name, 0.25)
    assert server.sum(like=0.0, float_bound=Fraction(1, 2)).value == 1
    assert sa.secure_sum([0.25] * 3, float_bound=Fraction(1, 2)).value == 0.75
    with pytest.raises(sa.InputError, match=r"float_bound must be .* found Decimal"):
        sa.secure_sum([0.25] * 3, float_bound=Decimal("0.5"))


def test_version(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    done = cli("--version")
    assert (done.status, done.out.splitlines()[0]) == (0, f"secure-agg {project['version']}")


def test_every_option_and_argument_is_described():
    group = typer.main.get_command(app)
    described = {
        (command.name, parameter.name): parameter.help
        for command in (group, *group.commands.values())
        for parameter in command.params
    }
    assert ("serve", "listen") in described
    assert [name for name, text in described.items() if not text] == []
