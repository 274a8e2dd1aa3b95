"""`study`, and `--study` on one machine, by file, over HTTP and in live rounds."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS, read_until
from secure_agg._cli import report_folder
from secure_agg._cli.main import run
from secure_agg._cli.party import OwnFiles
from secure_agg._cli.subject import Subject
from secure_agg._http import client
from secure_agg._model_files.tensor_files import Input
from secure_agg._parties.collected.sharing import result_digest
from support import COMMAND, ROOT

studies = pytest.importorskip("secure_agg.studies", exc_type=sa.InputError)

STUDY = """format = "secure-agg-study"
version = 1
name = "May"

[columns.ward]
type = "category"
values = ["big", "rare"]

[columns.cost]
type = "number"
range = [0, 10000]
decimals = 2

[[statistics]]
name = "costs"
kind = "summary"
of = "cost"
by = ["ward"]
"""
PRIVATE = f"{STUDY}\n[privacy]\nepsilon = 1\ndelta = 1e-6\n"
FILES = [f"{name}.csv" for name in CLIENTS]
ALONE = "--protocol", "all-or-nothing"
SECRET = 7654.32
"""The cost of the one row in its group."""


def save_rows(secret=SECRET):
    for i, file in enumerate(FILES, 1):
        Path(file).write_text(f"ward,cost\nbig,{i}.25\nbig,{10 * i}\n")
    with open("ann.csv", "a") as file:
        file.write(f"rare,{secret}\n")


@pytest.fixture(autouse=True)
def _files(cli):
    Path("s.toml").write_text(STUDY)
    save_rows()


def own(verb, name, *more, study="s.toml"):
    return verb, "--roster", "roster.toml", "--key", f"{name}.key", "--study", study, *more


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_right(folder):
    assert sorted(contents(folder)) == ["costs.csv", "report.html"]
    with open(Path(folder, "costs.csv"), encoding="utf-8-sig") as file:
        big, rare = csv.DictReader(file)
    assert (big["ward"], int(big["count"]), float(big["total"])) == ("big", 8, 111)
    assert (rare["ward"], rare["count"], rare["total"]) == ("rare", "", "")


def assert_only_findings(value):
    assert list(value) == ["findings"]
    (table,) = json.loads(value["findings"].tobytes())["tables"]
    assert table["rows"][1] == ["rare", None, None, None, None, None]
    assert b"7654" not in value["findings"].tobytes()


def submitted(cli, *more):
    for name in CLIENTS:
        done = cli(*own("submit", name, f"{name}.csv", "--out", f"{name}.sub", *more))
        assert done.status == 0, done.err
    return [f"{name}.sub" for name in CLIENTS]


def in_thread(deployment, *arguments):
    return deployment.threads.submit(run, list(map(str, arguments)))


def joining(deployment, name, *more):
    link = "--connect", deployment.address, "--timeout", 60
    return in_thread(deployment, *own("join", name, f"{name}.csv", *link, *more))


def serving(deployment, *more):
    link = "--listen", deployment.address, "--timeout", 60
    return own("serve", "hub", *link, "--out", "report", *more)


def test_a_draft_has_the_header_alone_and_replaces_nothing(cli):
    assert cli("study", "--like", "ann.csv", "--out", "draft.toml").status == 0
    draft = Path("draft.toml").read_text()
    assert [word in draft for word in ("ward", "cost", "rare", "7654")] == [1, 1, 0, 0]
    assert cli("study", "--like", "ann.csv").out == draft
    Path("link").symlink_to("nowhere")
    for out in ("s.toml", "ann.csv", "link"):
        assert cli("study", "--like", "ann.csv", "--out", out).refuses("never replaces")
    assert Path("s.toml").read_text() == STUDY
    assert cli("study").refuses("--like", "--from")
    assert cli("study", "--from", "s.toml", "--out", "x").refuses("--from only shows")


def test_the_fingerprint_follows_the_meaning(cli):
    def mark(text):
        Path("other.toml").write_text(text)
        return cli("study", "--from", "other.toml").out.splitlines()[-1]

    assert mark(STUDY) == mark(f"# Agreed.\n{STUDY}") != mark(f"min_count = 4\n{STUDY}")
    checked = cli("check", "--study", "s.toml", "ann.csv")
    assert (checked.status, mark(STUDY) in checked.out) == (0, True)
    assert checked.out.endswith("ann.csv fits the study 'May'; nothing was sent\n")


def test_check_lists_every_problem_on_its_own_line(cli):
    Path("bad.csv").write_text("ward,cost\nbig,1\nodd\x1b[2J,2\nbig,99999\n")
    done = cli("check", "--study", "s.toml", "bad.csv")
    lines = done.err.splitlines()
    (first,), (second,) = ([x for x in lines if word in x] for word in ("odd", "99999"))
    assert (done.status, "row 3" in first, "row 4" in second) == (2, True, True)
    assert first != second
    assert "\x1b" not in done.err


def test_prio3_takes_only_a_study_of_counts(cli):
    command = "sum", "--study", "s.toml", *FILES, "--protocol"
    counts = STUDY.replace('"summary"\nof = "cost"', '"count"')
    for text in (STUDY, PRIVATE.replace(STUDY, counts)):
        Path("s.toml").write_text(text)
        assert cli(*command, "prio3").refuses("prio3 protocol can prove only a study of counts")
    Path("s.toml").write_text(counts)
    proved, masked = (json.loads(cli(*command, x).out) for x in ("prio3", "two-server"))
    assert proved["tables"] == masked["tables"] != []


def test_sum_writes_a_report_or_prints_the_findings(cli):
    assert cli("sum", "--study", "s.toml", *FILES, "--out", "report/").status == 0
    assert_right("report")
    printed = json.loads(cli("sum", "--study", "s.toml", *FILES, "--protocol", "two-server").out)
    assert printed["contributors"] == FILES
    assert printed["tables"][0]["hidden"] == [["rare"]]
    assert cli("sum", "--study", "s.toml", *FILES, "./ann.csv").refuses("given twice")


def test_a_singular_regression_is_a_warning_and_costs_no_table(cli):
    Path("s.toml").write_text(
        f'{STUDY}[[statistics]]\nname = "fit"\nkind = "regression"\nof = "cost"\non = ["ward"]\n'
    )
    done = cli("sum", "--study", "s.toml", *FILES[1:], "--out", "report")
    assert (done.status, done.err.count("warning: fit: ")) == (0, 1)
    assert sorted(contents("report")) == ["costs.csv", "fit.csv", "report.html"]


def test_the_decimal_mark_and_the_sheet_reach_the_reader(cli):
    openpyxl = pytest.importorskip("openpyxl")
    Path("de.csv").write_text("ward;cost\nbig;1,25\nbig;10\nrare;7654,32\n")
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("May")
    for row in (["ward", "cost"], ["big", 1.25], ["big", 10], ["rare", SECRET]):
        sheet.append(row)
    book.save("book.xlsx")

    def sent(*more):
        return cli("check", "--study", "s.toml", *more).out.splitlines()[:-1]

    assert sent("de.csv", "--decimal", ",") == sent("book.xlsx", "--sheet", "May") != []
    assert sent("de.csv", "--decimal", ",") == sent("ann.csv")
    assert "--sheet" in cli("check", "--study", "s.toml", "book.xlsx").err
    assert "ward" in cli("study", "--like", "book.xlsx", "--sheet", "May").out
    Path("de.csv").write_text("ward;cost\nbig;1,500\n")
    assert '--decimal ","' in cli("check", "--study", "s.toml", "de.csv").err


def test_reading_shows_a_bar_only_on_a_terminal(cli, monkeypatch):
    monkeypatch.setattr("secure_agg._cli.display._QUIET_SECONDS", -1)
    assert "reading" not in cli("check", "--study", "s.toml", "ann.csv").err
    monkeypatch.setattr("rich.console.Console.is_terminal", True)
    monkeypatch.setenv("TERM", "xterm")
    assert "reading" in cli("check", "--study", "s.toml", "ann.csv").err


LIVE = "127.0.0.1:0"
STARTS = {
    "check": ("check", "--study", "s.toml", "ann.csv"),
    "sum": ("sum", "--study", "s.toml", *FILES),
    "submit": own("submit", "ann", "ann.csv", "--out", "x"),
    "collect": own("collect", "hub", "--out", "x"),
    "release": own("release", "agg", "--out", "x", "request"),
    "result": own("result", "ann", "--out", "x", "--from", f"http://{LIVE}"),
    "serve": own("serve", "hub", "--out", "x", "--listen", LIVE),
    "join": own("join", "ann", "ann.csv", "--connect", LIVE),
}
REFUSED = {
    "--terms t": "check submit collect release result serve join",
    "--like x.npy": "check sum submit collect result serve",
    "--keep-dtypes": "sum collect result serve join",
    "--weight 0": "check submit join",
    "--weights 1,2": "sum",
    "--min-bound 0": "join",
    "--name x": "serve",
    **dict.fromkeys(["--mean", "--updates", "--epsilon 1", "--max-input 1"], "sum serve"),
}


@pytest.mark.parametrize("flag", REFUSED)
def test_flags_for_tensors_are_refused_by_name(cli, flag):
    for verb in REFUSED[flag].split():
        assert cli(*STARTS[verb], *flag.split()).refuses(
            f"{flag.split()[0]} cannot go with --study"
        )


def test_mixed_up_files_point_to_the_right_flag(cli):
    sa.Terms(0).save("t.toml")
    assert cli("sum", *FILES).refuses("ann.csv", "--study")
    assert cli("terms", "--like", "ann.csv").refuses("--study")
    assert cli("check", "--terms", "t.toml", "ann.csv").refuses("--study")
    assert cli("check", "--terms", "s.toml", "ann.csv").refuses("give it as --study")
    assert cli("check", "ann.csv").refuses("--terms", "--study")
    assert cli("sum", *FILES, "--sheet", "x").refuses("--sheet", "needs --study")
    assert cli(*STARTS["check"], "--decimal", ";").refuses("--decimal takes")


def test_without_the_extra_the_message_names_it():
    code = (
        "import sys; sys.modules.update(pyarrow=None, pandas=None)\n"
        "from secure_agg._cli.main import run\n"
        "print(run(['study', '--like', 'ann.csv']), run(['check', '--study', 's.toml', 'ann.csv']))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr.count("the extra `studies`")) == ("2 2\n", 2), done.stderr


def test_a_bad_folder_is_found_before_anything_is_done(cli, deployment):
    Path("full").mkdir()
    Path("full/mine.txt").write_text("mine")
    for start in (
        ("sum", "--study", "s.toml", *FILES),
        own("collect", "hub"),
        own("result", "ann", "--from", f"http://{deployment.address}", "--timeout", 1),
        own("serve", "hub", "--listen", deployment.address, "--timeout", 1),
        own("join", "ann", "ann.csv", "--connect", deployment.address, "--timeout", 1),
    ):
        for out in ("full", "no/such", "s.toml", "report.html", "."):
            assert cli(*start, "--out", out).refuses(out), (start, out)
        if start[0] != "sum":
            assert cli(*start, "--out", "x", "--state", "x").refuses("its own folder")
    assert contents("full") == {"mine.txt": b"mine"}
    assert not list(Path().glob("*.state"))


def test_a_report_that_cannot_be_written_is_kept(cli, monkeypatch):
    def full(path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(report_folder, "creating_folder", full)
    done = cli("sum", "--study", "s.toml", *FILES, "--out", "report")
    with zipfile.ZipFile(done.err.rpartition(" is kept as ")[2].strip()) as kept:
        kept.extractall("kept")
    assert done.keeps_its_result("No space left")
    assert_right("kept")
    assert not Path("report").exists()


def test_a_collection_by_file_can_be_repeated_and_verified(cli, deployment):
    collect = own("collect", "hub", "--out", "report")
    assert cli(*collect, *submitted(cli)).status == 4
    assert cli(*own("release", "agg", "--out", "reply", "report.request")).status == 0
    assert cli(*collect, "reply", "--report", "round.json").status == 0
    assert_right("report")
    Path("report/notes.txt").write_text("mine")
    assert cli(*collect).status == 0
    verify = "log", "--roster", "roster.toml", "--verify", "report.signed.json"
    done = cli(*verify, "--result", "report", "--study", "s.toml")
    assert (done.status, "not signed: notes.txt" in done.out) == (0, True)
    Path("other.toml").write_text(f"min_count = 0\n{STUDY}")
    assert "other terms" in cli(*verify, "--study", "other.toml").err
    Path("report/costs.csv").write_text("edited")
    done = cli(*verify, "--result", "report")
    assert (done.status, "changed or missing: costs.csv" in done.err) == (1, True)
    assert cli(*collect).refuses("never replaced")
    assert Path("report/costs.csv").read_text() == "edited"


def test_what_is_signed_does_not_depend_on_a_hidden_value(cli, deployment):
    signed = []
    for secret in (SECRET, 1):
        save_rows(secret)
        out = f"report-{len(signed)}"
        assert (
            cli(*own("collect", "hub", "--out", out, *ALONE, *submitted(cli, *ALONE))).status == 0
        )
        fields = json.loads(Path(f"{out}.signed.json").read_text())
        signed.append({k: fields[k] for k in fields.keys() - {"time", "signature", "contributors"}})
        for state in Path().glob("*.state"):
            shutil.rmtree(state)
    assert signed[0] == signed[1]
    assert contents("report-0") == contents("report-1")


def test_over_http_a_member_gets_the_findings_and_no_sums(cli, deployment):
    url = f"http://{deployment.address}"
    listen = "--listen", deployment.address, "--share-result"
    server = deployment.spawn(*COMMAND, *own("collect", "hub", "--out", "report", *listen))
    read_until(server, "listening on")
    for name in CLIENTS:
        assert cli(*own("submit", name, f"{name}.csv", "--to", url)).status == 0
    assert cli(*own("release", "agg", "--from", url)).status == 0
    for _ in range(2):
        assert cli(*own("result", "bob", "--from", url, "--out", "mine")).status == 0
    read_until(server, "sharing the result")
    assert_right("mine")
    assert contents("mine") == contents("report")
    verify = "--roster", "roster.toml", "--verify", "mine.signed.json", "--result", "mine"
    assert cli("log", *verify).status == 0

    studies.Study.load("s.toml").terms.save("t.toml")
    bob = OwnFiles(deployment.roster, deployment.key("bob"), Subject(Path("t.toml")), None)
    shared = client.fetch_result(url, bob.agreement("clients"), timeout=30)
    assert_only_findings(shared.value)
    assert shared.evidence.fields["result"] == result_digest(shared.value)


@pytest.mark.parametrize("protocol", ["pairwise", "all-or-nothing"])
def test_in_a_live_round_a_member_gets_the_findings_and_no_sums(cli, deployment, protocol):
    members = [joining(deployment, name, "--out", name) for name in CLIENTS[:3]]
    curious = deployment.join("dan", studies.Study.load("s.toml").reduce("dan.csv"), rounds=1)
    done = cli(*serving(deployment, "--share-result", "--protocol", protocol))
    assert [done.status, *(member.result(60) for member in members)] == [0] * 4, done.err
    assert_right("report")
    assert contents("ann") == contents("report")
    assert_only_findings(curious.result(60)[0].value)


def test_serve_keeps_the_sums_if_no_findings_can_be_made(cli, deployment, monkeypatch):
    monkeypatch.setattr("secure_agg.studies._shared.MAX_BYTES", 10)
    members = [joining(deployment, name) for name in CLIENTS]
    done = cli(*serving(deployment))
    assert done.status == 3
    (kept,) = Path("hub.key.state").glob("*/sums.safetensors")
    values = list(map(studies.Study.load("s.toml").reduce, FILES))
    for name, array in Input(kept).load().items():
        assert np.array_equal(array, sum(value[name] for value in values))
    assert [member.result(60) for member in members] == [0] * 4


def test_a_member_takes_no_sums_for_a_report(cli, deployment):
    members = [joining(deployment, name, "--out", name) for name in CLIENTS]
    deployment.server().aggregate(studies.Study.load("s.toml").terms, share_result=True)
    assert [member.result(60) for member in members] == [1] * 4
    assert not Path("ann").exists()


def test_parties_whose_studies_differ_complete_nothing(cli, deployment):
    Path("other.toml").write_text(STUDY.replace('"big", "rare"', '"rare", "big"'))
    assert cli(*own("submit", "ann", "ann.csv", "--out", "a", study="other.toml")).status == 0
    done = cli(*own("collect", "hub", "--out", "report", "a"))
    assert (done.status, "0 of 4 have submitted" in done.err) == (1, True)
    members = [joining(deployment, name, "--study", "other.toml") for name in CLIENTS]
    assert cli(*serving(deployment)).status == 1
    assert [member.result(60) for member in members] == [1] * 4
    assert not Path("report").exists()


def test_a_sites_problem_is_not_told_to_the_server(cli, deployment):
    link = "--connect", deployment.address, "--timeout", 60
    member = deployment.spawn(*COMMAND, *own("join", "dan", "dan.csv", *link, "--stay"))
    read_until(member, "waiting for the server")
    Path("dan.csv").write_text("ward,cost\nMrs Smith,1\n")
    others = [joining(deployment, name) for name in CLIENTS[:3]]
    done = cli(*serving(deployment, "--report", "round.json"))
    assert [done.status, *(other.result(60) for other in others)] == [0] * 4
    assert "Mrs Smith" in member.communicate(timeout=60)[1]
    assert json.loads(Path("round.json").read_text())["dropped"] == ["dan"]
    seen = [done.err.encode(), Path("round.json").read_bytes(), *contents("report").values()]
    assert not re.search(b"Smith|row 2", b"".join([*seen, *contents("hub.key.state").values()]))


def test_a_budget_counts_a_private_study_and_refuses_any_other(cli, deployment):
    budget = "--epsilon", 1.2, "--delta", 1e-6
    submit = own("submit", "ann", "ann.csv", "--out", "x", *budget)
    assert cli(*submit).status != 0
    assert not Path("x").exists()
    Path("s.toml").write_text(PRIVATE)
    Path("bob.csv").write_text("ward,cost\nodd,1\nbig,99999\n")
    assert "warning: bob.csv, 2 problems" in cli("check", "--study", "s.toml", "bob.csv").err
    files = submitted(cli, *budget, *ALONE)
    assert cli(*own("collect", "hub", "--out", "report", *ALONE, *files)).status == 0
    assert b"count_noise" in contents("report")["costs.csv"]
    assert "spent: epsilon" in cli("log", "--state", "ann.key.state").out
    Path("s.toml").write_text(PRIVATE.replace("May", "June"))
    done = cli(*submit)
    assert (done.status != 0, "budget" in done.err, Path("x").exists()) == (True, True, False)


def test_the_example_goes_from_keys_to_the_report(cli):
    """The script's own commands, run in this process: each start of Python takes a second."""
    Path("bin").mkdir()
    Path("bin/secure-agg").write_text('#!/bin/sh\necho "$@" >> commands\n')
    Path("bin/secure-agg").chmod(0o700)
    path = f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"
    script = ROOT / "examples/study/run.sh"
    subprocess.run(["sh", script, "."], env=os.environ | {"PATH": path}, check=True)
    for line in Path("commands").read_text().splitlines():
        done = cli(*line.split())
        assert done.status == 0, (line, done.err)
    assert len(contents("report")) == 6
    with open("report/cost by age.csv", encoding="utf-8-sig") as file:
        counted = sum(
            int(row["count"]) + int(row["missing"]) for row in csv.DictReader(file) if row["count"]
        )
    texts = [Path(f"{site}.csv").read_text("utf-8-sig") for site in ("north", "south", "west")]
    rows = sum(len(re.findall(r"(?m)^.*\d.*$", text)) for text in texts)
    assert rows - 5 < counted <= rows
