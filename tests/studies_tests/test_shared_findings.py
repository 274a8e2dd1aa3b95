"""Findings on their way from the server to a member."""

import json
from dataclasses import replace

import pytest
from report_cases import DESIGN, FINDINGS, counts, files

import secure_agg as sa
from secure_agg.studies import Study, _report, _shared
from support import ROOT

FIXTURE = (ROOT / "tests/fixtures/study-v1/findings.json").read_bytes()
PRIVACY = sa.Privacy(1, 1e-6)


def changed(path, value):
    stated = place = json.loads(FIXTURE)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return json.dumps(stated).encode()


def paths(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from paths(item, (*path, key))


def test_version_1_is_read_and_written_as_it_always_was():
    assert _shared.read(FIXTURE, DESIGN) == FINDINGS
    assert _shared.write(FINDINGS) == FIXTURE


def test_a_member_makes_the_same_files_as_the_server():
    made = files(DESIGN, _shared.read(_shared.write(FINDINGS), DESIGN))
    assert made == files()
    assert list(made) == [*(f"{x.name}.csv" for x in DESIGN.statistics), "report.html"]


def test_noise_columns_are_taken_only_under_privacy():
    design, findings = counts([("a", -2, 4.5)], privacy=PRIVACY)
    assert _shared.read(_shared.write(findings), design) == findings
    with pytest.raises(sa.ProtocolError, match="this study's columns"):
        _shared.read(_shared.write(findings), replace(design, privacy=None))


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["format"], "secure-agg-terms", "not a study's findings"),
        (["version"], 2, "version is 2.*upgrade"),
        (["version"], True, "version is True"),
        (["sums"], [1], "'sums' is unknown"),
        (["absent"], "west", "absent must be a list"),
        (["absent"], ["north"], "a site twice"),
        (["absent"], ["\x1b[2J"], "printable"),
        (["absent"], ["\ud800"], "printable"),
        (["tables"], [], "not the statistics of this study"),
        (["tables", 0], {"name": "patients"}, "'columns' is missing"),
        (["tables", 0, "name"], "../patients", "not the statistics of this study"),
        (["tables", 0, "columns", 1], "total", "this study's columns"),
        (["tables", 0, "rows", 0], ["female"], "1 cells, not 2"),
        (["tables", 0, "rows", 0, 0], "other", "group that this study lacks"),
        (["tables", 0, "rows", 0, 1], "40", "'40' as its count"),
        (["tables", 0, "rows", 0, 1], True, "True as its count"),
        (["tables", 0, "rows", 0, 1], float("nan"), "nan as its count"),
        (["tables", 0, "rows", 0, 1], float("inf"), "inf as its count"),
        (["tables", 0, "rows", 0, 1], 10**400, "over 40 digits as its count"),
        (["tables", 0, "rows", 2, 1], 3, "calls hidden"),
        (["tables", 0, "hidden"], [["divers é"]] * 2, "hidden group twice"),
        (["tables", 1, "hidden"], [["divers é"]], "has no row"),
        (["tables", 1, "notes"], ["x" * 65537], "1 to 65536 characters"),
        (["tables", 3, "rows", 0, 1], 7, "7 as its term"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_a_fault_is_named(path, value, cause):
    with pytest.raises(sa.ProtocolError, match=cause):
        _shared.read(changed(path, value), DESIGN)


@pytest.mark.parametrize(
    "data",
    [b"", b"[]", b"null", b"\xff", FIXTURE[:-9], b"[" * 10**5, b'{"a":1,"a":1}', b"9" * 10**4],
    ids=lambda x: repr(x[:12]),
)
def test_other_bytes_are_refused(data):
    with pytest.raises(sa.ProtocolError, match="the shared report is"):
        _shared.read(data, DESIGN)


def test_both_ends_keep_the_limit_on_size(monkeypatch):
    monkeypatch.setattr(_shared, "MAX_BYTES", len(FIXTURE) - 1)
    with pytest.raises(sa.InputError, match="over the limit"):
        _shared.write(FINDINGS)
    with pytest.raises(sa.ProtocolError, match="over the limit"):
        _shared.read(FIXTURE, DESIGN)


@pytest.mark.parametrize("value", [None, -1e308, 10**308, "x", [], {}], ids=lambda x: repr(x)[:8])
def test_whatever_is_accepted_makes_a_report(value):
    refused = 0
    for path in (every := list(paths(json.loads(FIXTURE)))):
        try:
            findings = _shared.read(changed(path, value), DESIGN)
        except sa.ProtocolError:
            refused += 1
        else:
            assert files(DESIGN, findings).keys() == {
                "report.html",
                *(f"{x.name}.csv" for x in DESIGN.statistics),
            }
    assert refused > len(every) / 3


@pytest.mark.parametrize("private", [False, True])
def test_the_examples_findings_reach_a_member(private, tmp_path):
    example = ROOT / "examples/study"
    text = (example / "study.toml").read_text()
    if private:
        text = text.partition('[[statistics]]\nname = "what drives cost"')[0]
        text += "[privacy]\nepsilon = 5\ndelta = 1e-6\n"
    (tmp_path / "study.toml").write_text(text)
    study, sites = Study.load(tmp_path / "study.toml"), ("north", "south", "west")
    result = sa.secure_sum([study.reduce(example / f"{x}.csv") for x in sites], terms=study.terms)
    findings = study._findings(result, sites, ())
    made = _report.files(study, _shared.read(_shared.write(findings), study._design))
    assert made == _report.files(study, findings)
    assert made["report.html"].count(b"<figure>") == (3 if private else 5)
    assert (b"count_noise" in made["patients.csv"]) == private
