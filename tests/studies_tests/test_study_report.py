"""The report's files, read back as a browser or a spreadsheet would read them."""

import base64
import csv
import hashlib
import io
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest
from report_cases import DAYS, DESIGN, DIED, FINDINGS, TERMS, counts, files

import secure_agg as sa
from secure_agg.studies import _design as d
from secure_agg.studies._findings import Findings, Table
from secure_agg_crypto.terms.fingerprints import fingerprint

MARKUP = "</title></style></svg><script>alert(1)</script><img src=x>\"'&amp;<!--"


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def page(*arguments):
    parser = Parser()
    parser.feed(files(*arguments)["report.html"].decode().strip())
    return parser.tree.close()


def text(element):
    return " ".join(element.itertext())


def facts(html):
    return {text(x): text(y) for x, y in zip(html.iter("dt"), html.iter("dd"), strict=True)}


def section(name):
    return page().find(f".//section[h2='{name}']")


def cells(element):
    return [[text(cell) for cell in row] for row in element.iter("tr")]


def sheet(data, delimiter=","):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig")), delimiter=delimiter))


def value_at(figure, percent):
    """Reads a place off the axis's labels, as a person does."""
    labels = [x for x in figure.iter("text") if x.get("x").endswith("%")]
    assert (labels[0].get("x"), labels[-1].get("x")) == ("0.0%", "100.0%")
    low, high = (float(x.text.replace(",", "")) for x in (labels[0], labels[-1]))
    return pytest.approx(
        low + (high - low) * float(percent.rstrip("%")) / 100, abs=(high - low) / 5e3
    )


def whiskers(figure):
    lines = figure.findall(".//line[@class='whisker']")
    return [[value_at(figure, line.get(end)) for end in ("x1", "x2")] for line in lines]


@pytest.mark.parametrize("table", FINDINGS.tables, ids=lambda table: table.name)
def test_a_csv_keeps_every_digit(table):
    data = files()[f"{table.name}.csv"]
    assert data.startswith(b"\xef\xbb\xbf")
    header, *rows = sheet(data)
    assert tuple(header) == table.columns
    for row, expected in zip(rows, table.rows, strict=True):
        found = [type(y)(x) if x else None for x, y in zip(row, expected, strict=True)]
        assert tuple(found) == expected


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "label", ["=1+1", "+1", "-1", "@A1", "  =1", "\t=1", "a\r=1", "a;=1", 'a;"=1', "\uff1d1"]
)
def test_no_text_is_a_formula_with_any_separator(label, delimiter):
    rows = sheet(files(*counts([(label, 7)], column=label))["n.csv"], delimiter)
    assert len(rows) == 2
    assert not [x for row in rows for x in row if x.lstrip().startswith(tuple("=+-@\uff1d"))]


def test_plain_text_and_negative_numbers_are_as_they_were():
    rows = [('a, "b"; c', -3), ("18-64", 2**62 + 1), ("=1", 5)]
    assert sheet(files(*counts(rows))["n.csv"])[1:] == [
        ['a, "b"; c', "-3"],
        ["18-64", "4611686018427387905"],
        ["'=1", "5"],
    ]


def test_the_page_loads_and_runs_nothing():
    html = page()
    digest = base64.b64encode(hashlib.sha256(html.find(".//style").text.encode()).digest()).decode()
    assert html.find(".//meta[@http-equiv='Content-Security-Policy']").get("content") == (
        f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    assert not re.search(rb"<script|href|src=|style=|url\(|@import| on\w+=", files()["report.html"])


def test_text_never_changes_the_markup():
    def made(word):
        design, findings = counts([(word, 7), (word * 2, None)], column=word, hidden=((word * 2,),))
        table = replace(findings.tables[0], notes=(word,), faults=(word,))
        return page(replace(design, name=word), Findings((table,), (word,), (word,)))

    plain, marked = made("WORD"), made(MARKUP)
    assert [(x.tag, x.attrib) for x in marked.iter()] == [(x.tag, x.attrib) for x in plain.iter()]
    assert text(marked) == text(plain).replace("WORD", MARKUP)


def test_a_file_name_with_unprintable_characters_is_shown_safely():
    html = page(DESIGN, replace(FINDINGS, contributors=("a\u202eb\udcff\x1b", "می\u200cشود")))
    assert facts(html)["Contributed"] == "2 sites: a?b?? می\u200cشود"


def test_it_says_who_took_part_and_what_is_not_shown():
    said = facts(page())
    assert (said["Contributed"], said["Absent"]) == ("2 sites: north süd", "1 site: west")
    assert "1 group with fewer than 5 rows (min_count)" in said["Hidden"]
    assert "server still sees every sum" in said["Hidden"]
    assert said["Noise"].startswith("None.")
    assert said["Incomplete"].endswith(": model.")
    assert fingerprint(TERMS) in text(page())
    assert "Hidden as too small: divers é." in text(section("patients"))
    assert "20 rows have no cost." in text(section("costs"))
    assert "For male, days does not vary." in text(section("model"))


def test_it_says_when_nothing_is_hidden():
    design, findings = counts([("a", 1)])
    assert "even a group of one" in facts(page(replace(design, min_count=0), findings))["Hidden"]


def test_hidden_undefined_and_zero_look_different():
    assert ["divers é", "hidden"] in cells(section("patients"))
    assert cells(section("costs"))[1:] == [
        ["female", "30", "10", "1,234,567.89", "41,152.26", "0.3000"],
        ["male", "0", "10", "0", "\N{EN DASH}", "\N{EN DASH}"],
    ]
    assert [row[-1] for row in cells(section("model"))[1:3]] == ["< 0.0001", "0.0003"]


def test_a_hidden_table_without_groups_has_no_plot():
    tables = [replace(x, rows=((None,) * len(x.columns),), hidden=((),)) for x in FINDINGS.tables]
    design = replace(DESIGN, statistics=DESIGN.statistics[2::2])
    html = page(design, replace(FINDINGS, tables=tuple(tables[2::2])))
    assert html.find(".//svg") is None
    assert cells(html)[1::2] == [["hidden"], ["hidden"]]


def test_noise_is_stated_and_drawn():
    html = page(*counts([("a", 50, 4.5), ("b", -3, 4.5)], privacy=sa.Privacy(0.5, 1e-6)))
    assert "epsilon 0.5 and delta 1e-06" in facts(html)["Noise"]
    assert cells(html)[:2] == [["group", "count"], ["a", "50 ± 4.500"]]
    assert whiskers(html) == [[41, 59], [-12, 6]]
    assert value_at(html, html.findall(".//rect")[1].get("x")) == -3


def test_plots_show_the_tables_numbers():
    bars, means, stay, model = map(section, ["patients", "costs", "stay", "model"])
    assert [value_at(bars, x.get("width")) for x in bars.iter("rect")] == [40, 10, 25]
    assert [text(x) for x in bars.iter("span")] == ["female", "male", "(blank)", ""]
    assert whiskers(means) == [[41151.963, 41152.563]]
    assert [value_at(stay, x.get("cx")) for x in stay.iter("circle")] == [10, 20, 60]
    assert [value_at(model, x.get("cx")) for x in model.iter("circle")] == [-2]
    assert whiskers(model) == [[-3, -1]]


def test_a_survival_curve_steps_down_at_each_time():
    alive = section("alive")

    def corners(tag):
        points = (x.split(",") for x in alive.find(f".//{tag}").get("points").split())
        return [(value_at(alive, x), pytest.approx(1 - float(y) / 100)) for x, y in points]

    steps = [(0, 1), (10, 1), (10, 0.75), (30, 0.75), (30, 0.375), (50, 0.375), (50, 0), (50, 0)]
    assert corners("polyline") == steps
    assert all(x in corners("polygon") for x in [(10, 0.6), (10, 0.85), (30, 0.2), (30, 0.5)])


@pytest.mark.parametrize("column", ["count", "term", "count_noise"])
def test_a_by_column_may_have_the_name_of_a_result(column):
    html = page(*counts([("a", 10)], column=column))
    assert value_at(html, html.find(".//rect").get("width")) == 10
    assert "noise" not in text(html.find(".//figcaption"))


@pytest.mark.parametrize("value", [0, -0.0, 5e-324, -7, 1e15 + 0.5, sys.float_info.max])
def test_any_finite_number_is_drawn_inside_the_plot(value):
    html = page(*counts([("a", value, abs(value)), ("b", -value, 0)], privacy=sa.Privacy(1, 1e-6)))
    places = [float(x.get(end)[:-1]) for x in html.iter("line") for end in ("x1", "x2")]
    assert (min(places), max(places)) == (0, 100)


def test_a_huge_table_is_cut_in_the_page_and_whole_in_the_csv():
    rows = [(f"g{i}", None if i % 2 else i) for i in range(5000)]
    case = counts(rows, hidden=tuple(row[:1] for row in rows[1::2]))
    made, html = files(*case), page(*case)
    assert len(sheet(made["n.csv"])) == 5001
    assert len(made["report.html"]) < 100_000
    for words in "first 200 of 5,000 rows are shown. n.csv", "first 40 of 2,500", "2,480 more":
        assert words in text(html)


def test_long_and_many_curves_are_bounded():
    by = d.Category("arm", (), tuple("abcdefghi"))
    rows = [("a", t, 9, 1, 1 - t / 1e4, None, None) for t in range(10_000)]
    rows += [(arm, 5, 9, 1, 0.5, 0.4, 0.6) for arm in by.groups[1:]]
    table = Table("s", ("arm", *FINDINGS.tables[4].columns), tuple(rows))
    design = replace(DESIGN, statistics=(d.Survival("s", (by,), DAYS, DIED, 1),))
    html = page(design, replace(FINDINGS, tables=(table,)))
    assert "first 8 of 9" in text(html)
    assert 1000 < len(html.find(".//polyline").get("points").split()) < 2010
