"""Rows as people save them give the clean file's cells, or a message that names the cause."""

import csv
import datetime
import io
import math
import random
import re
import warnings
import zipfile
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import secure_agg as sa

pytest.importorskip("python_calamine")
openpyxl = pytest.importorskip("openpyxl")

import pandas as pd  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

from secure_agg.studies import _rows  # noqa: E402
from secure_agg.studies._design import Boolean, Category, Design, Number  # noqa: E402
from secure_agg.studies._rows import text_files  # noqa: E402

AGE, COST = Number("age", ("Alter",), 0, 120), Number("cost", (), 0, 5_000_000, 2)
SEX = Category("sex", (), ("female", "male"), {"f": "female", "m": "male"})
COLUMNS = AGE, SEX, COST, Boolean("died", ())
HEADER = "age,sex,cost,died\n"
CLEAN = HEADER + "47,male,1500.25,no\n51,female,,yes\n0,,3,no\n"
CELLS = [["age", "sex", "cost", "died"], [47, "male", 1500.25, False], [51, "female", None, True]]
CELLS += [[0, None, 3, False]]
EXPECTED = [(47, 1, 150025, 0), (51, 0, None, 1), (0, None, 300, 0)]


def read(source, columns=COLUMNS, private=False, **options):
    design = Design("s", 5, tuple(columns), (), sa.Privacy(1, 1e-6) if private else None)
    rows = []
    for chunk in _rows.read(source, design, **options):
        cells = (np.where(chunk[x.name].blank, None, chunk[x.name].values) for x in columns)
        rows += zip(*cells, strict=True)
    return rows


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "rows"
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        elif isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def book(rows=CELLS, **others):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for name, more in others.items():
        sheet = workbook.create_sheet(name)
        for row in more:
            sheet.append(row)
    return workbook


def book_with(**cells):
    workbook = book()
    for place, value in cells.items():
        workbook.active[place] = value
    return workbook


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep": "sep=:\n" + CLEAN.replace(",", ":"),
    "case": CLEAN.upper().replace("AGE", "alter"),
    "spaces": CLEAN.replace(",", "\u00a0, "),
    "title": 'Admissions, May\n"by\nage",age\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n \n,\n"),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing": CLEAN.replace("\n", ",,\n"),
    "trailing in rows": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "trailing in header": CLEAN.replace("died", "died,"),
    "na": CLEAN.replace("female,,", "female,NaN,").replace("0,,", "0,N/A,"),
    "header again": CLEAN.replace("51", "\ufeff" + HEADER + "51"),
    "booleans": CLEAN.replace("no", "0.0").replace("yes", "TRUE"),
    "full width": CLEAN.replace("0.25", "\uff10\uff0e\uff12\uff15"),
    "grouped": CLEAN.replace("1500.25", '"1,500.25"').replace("47", "+4.7e1"),
    "notes": CLEAN.replace("no\n", 'no,"a\n1,""b"""\n')
    .replace("yes", 'yes,5" tall')
    .replace("died", "died,note"),
}


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("name", SAME)
def test_text_as_people_save_it(saved, name, private):
    assert read(saved(SAME[name]), private=private) == EXPECTED


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("private", [False, True])
def test_typed_sources_give_the_same(saved, decimal, private):
    frame = pd.DataFrame(CELLS[1:], columns=CELLS[0])
    narrow = frame.astype({"age": "uint8", "cost": "float32", "sex": "category"})
    titled = book([["May"], [], *([None, *row] for row in CELLS), []], empty=[])
    options = {"decimal": decimal, "private": private}
    for source in frame, narrow, frame.astype(object), frame.convert_dtypes():
        assert read(source, **options) == EXPECTED
        assert read(saved(pa.Table.from_pandas(source)), **options) == EXPECTED
    assert read(saved(titled), **options) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + '1,m,"1,500",no', "'cost', row 5: '1,500' is ambiguous.*decimal=\",\""),
        (CLEAN + "1,m,1,500,no", "row 5: it has 5 cells, and the header 4"),
        (CLEAN + "1,m,1,0,", "row 5: it has 5 cells"),
        (CLEAN + "1,m,1", "row 5: it has 3 cells"),
        ("age;sex;cost;died\n1;m;1.500;no\n", "row 2: '1.500' is ambiguous"),
        (CLEAN + '1,m,1.500,no\n1,m,"2,5",no', "row 5: '1.500' is ambiguous"),
        (CLEAN + "Total,,1503.25,", "row 5: it looks like a row of totals"),
        ("id," + HEADER + "1,4,m,3,no\nTOTAL:,4,,3,", "row 3: it looks like a row of totals"),
        (CLEAN + ",,1503.25,", "row 5: it looks like a row of totals"),
        ("May\n\n" + CLEAN + "\n121,m,1,no", "'age', row 8: '121' is outside the range 0 to 120"),
        (CLEAN + "1e9999,m,1,no", "outside the range"),
        (CLEAN + "inf,m,1,no", "'inf' is not a number"),
        (CLEAN + "10²,m,1,no", "is not a number"),
        (CLEAN + "1,\x1b[2J,1,no", r"'\\x1b\[2J' is not one of 'female', 'male'"),
        (CLEAN + "1,m,1,2", "'2' is not yes or no"),
        (CLEAN + '1,m,1,"no\n2,m,1,"no"\n', "row 5: a quote opens a cell"),
        (CLEAN.replace("cost", "price"), "(?s)'cost' is absent.*'price'"),
        ("alter," + HEADER, "'age' is there twice"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode() + b"1,m,1,no\n" * 200 + b"1,m\xe4,1,no", "not UTF-8"),
        ("", "empty"),
        ("\n \n", "empty"),
        (b"PK\x03\x04 cut short", "not an xlsx workbook"),
        (b"PAR1 cut short", "damaged Parquet"),
        (b"\xd0\xcf\x11\xe0", "xls workbook"),
        (book_with(C3="#DIV/0!"), "row 3: '#DIV/0!' is a spreadsheet's error"),
        (book_with(C5="=SUM(C2:C4)"), "row 5: its formula has no stored value"),
        (book_with(A2=datetime.date(1900, 1, 9)), "row 2: '1900-01-09' is not a number"),
        (book_with(XFD1048576=1), "over 5,000,000 cells"),
        (book_with(C2="1.500", C3="2,5"), "row 2: '1.500' is ambiguous"),
        (book(June=CELLS), "several sheets, 'Sheet', 'June'; choose one with sheet"),
    ],
    ids=lambda x: x[:30] if isinstance(x, str) else "",
)
def test_a_refusal_names_the_cause(saved, content, message):
    with pytest.raises(sa.InputError, match=message) as error:
        read(saved(content))
    assert str(error.value).replace("\n", "").isprintable()


def test_the_remedies_work(saved):
    assert read(saved("cost\n1,500\n1.234,5\n"), [COST], decimal=",") == [(150,), (123450,)]
    assert read(saved(book([["notes"]], June=CELLS)), sheet="june") == EXPECTED
    assert read(saved("a;cost\n1;1.500\n1;2.5\n"), [COST]) == [(150,), (250,)]


def test_a_stored_number_is_never_ambiguous(saved):
    mixed = book([["cost"], [1.234], ["2,5"]])
    frame = pd.DataFrame({"cost": [1.234], "age": ["2,5"]})
    for decimal in ".,":
        assert read(saved(mixed), [COST], decimal=decimal) == [(123,), (250,)]
        assert read(frame, [COST, AGE], decimal=decimal) == [(123, 3)]


def test_under_privacy_a_doubt_across_rows_only_warns(saved):
    with pytest.warns(RuntimeWarning, match="'1.500' is ambiguous.*read as it stands"):
        assert read(saved("a;cost\n1;1.500\n1;2,5\n"), [COST], private=True) == [(150,), (250,)]


@pytest.mark.parametrize("form", ["yyyy-mm-dd", "[h]:mm:ss"])
@pytest.mark.parametrize("value", [1e300, -1e300, 1e12, -1e12, 3e6, -1e6, 2e9])
def test_under_privacy_an_impossible_date_refuses_nothing(saved, form, value):
    workbook = book_with(A2=value)
    workbook.active["A2"].number_format = form
    with pytest.warns(RuntimeWarning, match="'age', row 2"):
        assert read(saved(workbook), private=True)[1:] == EXPECTED[1:]


@pytest.mark.parametrize("form", ['#,##0 "days"', "[Red]0.0", "[$USD] 0", r"0\d", "0.00E+00"])
def test_a_number_format_leaves_the_number(saved, form):
    workbook = book([["x"], [-5], [10**9]])
    workbook.active["A2"].number_format = workbook.active["A3"].number_format = form
    assert read(saved(workbook), [Number("x", (), -5, 10**9)]) == [(-5,), (10**9,)]


def test_bad_options_and_paths(saved, tmp_path):
    for source, options, message in [
        (saved(CLEAN), {"sheet": 1}, "a sheet.s name"),
        (saved(CLEAN), {"decimal": ";"}, "decimal must be"),
        (tmp_path, {}, "not a regular file"),
        (tmp_path / "absent", {}, "cannot be read"),
        ([1], {}, "path or a DataFrame"),
    ]:
        with pytest.raises(sa.InputError, match=message):
            read(source, **options)
    with pytest.raises(sa.InputError, match="no sheet 'a'; its sheets are 'Sheet'"):
        read(saved(book()), sheet="a")


def test_a_merged_cell_is_not_taken_for_a_blank(saved):
    workbook = book()
    workbook.active.merge_cells("B3:B4")
    with pytest.raises(sa.InputError, match="'sex', row 4: it is merged"):
        read(saved(workbook))


def test_a_formula_gives_its_stored_value(saved):
    changed = io.BytesIO()
    with zipfile.ZipFile(saved(book_with(C4="=1+2"))) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>3</v>", old.read(name)))
    assert read(saved(changed.getvalue())) == EXPECTED


def test_problems_come_together_and_are_capped(saved):
    with pytest.raises(
        sa.InputError, match="(?s)200 problems.*'age'.*'sex'.*and 190 more"
    ) as error:
        read(saved(HEADER + f"200,{'x' * 5000},1,no\n" * 100))
    assert len(str(error.value)) < 3000
    with pytest.raises(sa.InputError, match="over 1000 problems"):
        read(saved(HEADER + "200,m,1,no\n" * 2000))


def test_listed_values_come_before_blanks_codes_and_totals(saved):
    column = Category("kind", (), ("NA", "01", "2", "total", "kind", "rest"), other="rest")
    found = read(saved("kind\nna\n1\n2.0\nTotal\nkind\nzebra\nnull\n"), [column])
    assert found == [(0,), (1,), (2,), (3,), (4,), (5,), (None,)]


@pytest.mark.parametrize("decimals", [0, 2, 6])
def test_rounding_is_exact_and_alike_from_every_source(saved, decimals):
    rng, column = random.Random(decimals), Number("x", (), -(10**15), 10**15, decimals)
    digits = (rng.randrange(-(10 ** (n := rng.randrange(1, 14))), 10**n) for _ in range(400))
    numbers = [Decimal(10 * x + rng.choice([0, 4, 5, 5])).scaleb(-decimals - 1) for x in digits]

    def exact(values):
        scaled = (Fraction(x) * 10**decimals for x in values)
        return [(math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1),) for x in scaled]

    floats = list(map(float, numbers))
    texts = "x\n" + "\n".join(f"{x:f}" for x in numbers)
    sheet = book([["x"], *([x] for x in floats)])
    for content in texts, sheet, pa.table({"x": floats}), pa.table({"x": numbers}):
        assert read(saved(content), [column]) == exact(numbers)
    near = [f"0.{'0' * decimals}4{'9' * 30}", f"0.{'0' * decimals}5{'0' * 30}1", f"{10**9 - 1}.5"]
    assert read(saved("x\n" + "\n".join(near)), [column]) == exact(near)


def test_a_duration_is_not_a_number(saved):
    frame = pd.DataFrame({"age": pd.to_timedelta([5], unit="s")})
    for source in frame, saved(pa.Table.from_pandas(frame)):
        with pytest.raises(sa.InputError, match="row 1: .* is not a number"):
            read(source, [AGE])


HOSTILE = [b'"', b'"open', b"\xff", b"\0", b"1,500", b"1e9999", b"Total", b"a;b;c;d;e;f", b"age"]
HOSTILE += [b"9" * 200_000, b"," * 5000, b"#REF!", b"1.500", b'"1,5"', b'"a\n1,m,1,no\n"', b"-5"]


@pytest.mark.parametrize("cell", HOSTILE, ids=lambda x: repr(x[:9]))
def test_under_privacy_no_cell_refuses_the_file_or_touches_another_row(saved, cell):
    others = CLEAN.removeprefix(HEADER).replace("male,1500.25", '"male",1500.25').encode()
    for place in range(4):
        row = [b"9", b"m", b"9", b"no"]
        row[place] = cell
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = read(saved(HEADER.encode() + b",".join(row) + b"\n" + others), private=True)
        assert found[-3:] == EXPECTED
        assert len(found) <= 4
        assert len(caught) <= 1


def test_under_privacy_values_are_clamped_or_blank(saved):
    with pytest.warns(RuntimeWarning, match="5 problems") as caught:
        found = read(saved(HEADER + "500,x,-1,maybe\nTotal,,3,\n"), private=True)
    assert (found, len(caught)) == ([(120, None, 0, None)], 1)
    odd = pd.DataFrame({"age": pd.Series([1, [2], 10**5000, "\ud800", True, 2.5], dtype=object)})
    with pytest.warns(RuntimeWarning, match="4 problems"):
        assert read(odd, [AGE], private=True) == [(1,), (None,), (None,), (None,), (None,), (3,)]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_rows_are_whole_and_numbered_wherever_a_read_ends(saved, monkeypatch, ending):
    monkeypatch.setattr(text_files, "_READ_BYTES", 61)
    rng, text, steps = random.Random(0), io.StringIO(), []
    rows = [["".join(rng.choices('a,"\n ', k=rng.randrange(9))), n % 100] for n in range(300)]
    csv.writer(text, lineterminator=ending).writerows([["note", "age"], *rows])
    path = saved(text.getvalue())
    assert read(path, [AGE], progress=lambda *x: steps.append(x)) == [(x,) for _, x in rows]
    assert steps == sorted(steps)
    assert steps[-1] == (path.stat().st_size,) * 2
    with pytest.raises(sa.InputError, match="row 302: '999'"):
        read(saved(text.getvalue() + "a,999"), [AGE])


def test_a_line_past_the_limit_is_refused(saved):
    with pytest.raises(sa.InputError, match="longer than 8 MiB"):
        read(saved(CLEAN + "x" * 11_000_000))


@pytest.mark.parametrize("name", ["clean", "bom", "tabs", "decimal commas", "sep", "trailing"])
@pytest.mark.parametrize("title", ["", "Admissions, May\n\n"])
def test_the_header_for_a_draft(saved, name, title):
    text = SAME[name] if name in ("bom", "sep") else title + SAME[name]
    assert _rows.header(saved(text)) == CELLS[0]


def test_a_draft_takes_no_data_for_a_header(saved):
    assert _rows.header(saved(book([["May"], *CELLS]))) == CELLS[0]
    assert _rows.header(saved(pa.table({"a": [1]}))) == ["a"]
    for content in "Ann,47\nBob,x\n", "Ann,north\nBob,north\n", "7\nAnn\n", book(CELLS[1:]):
        with pytest.raises(sa.InputError, match="no header") as error:
            _rows.header(saved(content))
        assert "Ann" not in str(error.value)


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text('age,note\n1,"oops\n' + "2,fine\n" * 50 + '3,5"\n')
    with pytest.raises(
        sa.InputError, match=r"row 2: a quote opens a cell that holds .* whole rows"
    ):
        read(path, [AGE])
    with pytest.warns(RuntimeWarning, match="whole rows"):
        assert read(path, [AGE], private=True) == [(1,)]


def test_a_boolean_takes_aliases():
    column = Boolean("died", (), {"ja": "yes", "nein": "no"})
    assert read(pd.DataFrame({"died": ["Ja", "nein", "TRUE"]}), [column]) == [(1,), (0,), (1,)]


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    "place", ["a later column", "beside an index", "the index", "a named index"]
)
def test_a_row_of_totals_in_a_typed_table(place, as_file, tmp_path):
    frame = pd.DataFrame({"id": [1, 2, None], "name": ["a", "b", "Total"], "cost": [10, 20, 30]})
    frame = {
        "a later column": frame,
        "beside an index": frame.set_axis(["r1", "r2", "r3"]),
        "the index": frame[["cost"]].set_axis(["a", "b", "Total"]),
        "a named index": frame.set_index("name"),
    }[place]
    frame.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(sa.InputError, match="row 3: it looks like a row of totals"):
        read(tmp_path / "rows.parquet" if as_file else frame, [COST])
