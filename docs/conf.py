"""The site that `make docs` builds, from the README, these pages, the docstrings and the help."""

import importlib.metadata
import re
import runpy
import subprocess
import sys
from pathlib import Path

project = "secure-agg"
release = importlib.metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "docs/**", "tests/vectors/README.md"]
myst_heading_anchors = 4
smartquotes = False  # It would make a dash of the hyphens in a flag.
default_role = "literal"
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_show_copyright = False

# Flower cannot share our environment, and autodoc's own stand-ins fail in annotations.
_surface = runpy.run_path(str(Path(__file__).parent.parent / "tests/public_surface.py"))
sys.meta_path.append(_surface["AbsentFlower"]())


def _contents(caption, pages):
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"])


def _complete(app, name, source):
    """The README's links give the order of the pages, and Typer writes the commands' page."""
    if name == root_doc:
        pages = dict.fromkeys(re.findall(r"\]\((docs/[\w-]+)\.md\)", source[0]))
        reference = "docs/reference/python", "docs/reference/commands", "tests/vectors/README"
        source[0] += _contents("Guides", pages) + _contents("Reference", reference)
    elif name == "docs/reference/commands":
        typer = "-m", "typer", "secure_agg._cli.main", "utils", "docs", "--name", project
        text = subprocess.check_output([sys.executable, *typer], encoding="utf-8")
        source[0] += text.partition("\n")[2]


def _make_index(app, error):
    if error is None:
        site = Path(app.outdir)
        (site / "index.html").write_bytes((site / "README.html").read_bytes())


def setup(app):
    app.connect("source-read", _complete)
    app.connect("build-finished", _make_index)
