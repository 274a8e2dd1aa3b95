"""Runs each page's code from top to bottom, and checks its links."""

import ast
import inspect
import re
import shlex

import pytest

import secure_agg as sa
from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TORCH_PAGE = ROOT / "docs/pytorch.md"  # Its code is run in torch_tests.
FLOWER_PAGE = ROOT / "docs/flower.md"  # And this one's in flower_tests.
BLOCK = re.compile(r"(<!-- not run: .*-->\n)?```(\w+)\n((?s:.*?))```")


def blocks(page, language):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [code for skipped, kind, code in found if kind == language and not skipped]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [x for x in lines if re.match("python -c |secure-agg (?!executor-service)", x)]


def run_page(page, cli, tmp_path):
    for line in commands(page):
        program, *arguments = shlex.split(line, comments=True)
        if program == "python":
            python(*arguments, cwd=tmp_path)
        else:
            assert cli(*arguments).status == (4 if line.endswith("with status 4.") else 0), line
    (tmp_path / "page.py").write_text("\n\n".join([*blocks(page, "python"), "print('ran')"]))
    assert python("page.py", cwd=tmp_path).endswith("ran\n")


@pytest.mark.parametrize(
    "page",
    [
        p
        for p in PAGES
        if p not in (TORCH_PAGE, FLOWER_PAGE) and (blocks(p, "python") or commands(p))
    ],
    ids=lambda page: page.name,
)
def test_the_code_runs(page, cli, tmp_path):
    run_page(page, cli, tmp_path)


@pytest.mark.parametrize(("column", "size"), [(0, 3), (1, 5), (2, 10)])
def test_the_absences_that_security_promises(column, size, cli):
    page = (ROOT / "docs/security.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|.* (\d+) \| (\d+) \| (\d+) \|$", page)
    names = ["hub", "auditor", *(f"site{i}" for i in range(size))]
    for name in names:
        cli("keygen", name)
    hub, auditor, *sites = (f"{name}.pub" for name in names)
    done = cli("roster", "--server", hub, "--aggregator", auditor, *sites)
    said = re.findall(r"([\w-]+): (?:none|up to (\d+)) of the \d+ clients", done.out + done.err)
    assert len(said) == 5
    assert {name: x[column] for name, *x in rows} == {name: most or "0" for name, most in said}


def anchor_of(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in map(anchor_of, headings), f"{target}#{anchor}"


def test_the_manual_stays_short():
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES) <= 32_500


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_page_points_outside_the_clone(page):
    assert "../shared" not in page.read_text("utf-8")


def written_docstring(thing):
    """Read from the source, since a dataclass without a docstring is given one."""
    return ast.get_docstring(ast.parse(inspect.getsource(thing)).body[0])


def test_every_public_name_exists_and_is_in_the_api_page():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in sa.__all__ if not written_docstring(getattr(sa, name))] == []
    assert [name for name in sa.__all__ if f"`{name}`" not in page] == []


def test_the_demo():
    shown = python(ROOT / "examples/demo.py")
    sums = re.findall(r"(?m)^(?:secure sum of 4|plain sum of the same) clients +(.*)", shown)
    assert len(sums) == 2
    assert sums[0] == sums[1]
    assert "the server received from client 0" in shown


def test_the_deployment_example():
    assert python(ROOT / "examples/three_organisations.py").count("'cases': [6, 60]") == 2


def test_the_round_through_files():
    shown = python(ROOT / "examples/round_through_files.py")
    assert re.findall(r"(\d) requests, (\d) replies", shown) == [
        ("4", "4"),
        ("4", "4"),
        ("4", "3"),
        ("3", "3"),
    ]
    secure, plain = re.findall(r"(?m)^(?:secure|plain) mean: +\[(.*)\]", shown)
    assert secure == plain
