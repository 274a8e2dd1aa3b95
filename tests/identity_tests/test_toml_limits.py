"""A small file cannot make the TOML parser work hard, and no honest file is refused."""

import tomllib

import hypothesis
import pytest
import tomli_w
from hypothesis import strategies as st

import secure_agg as sa
from secure_agg_crypto.identity import key_files, toml_files
from secure_agg_crypto.identity.roster import Roster

READERS = sa.Terms.load, Roster.load, key_files.load_identity, key_files.load_public
DOTTED = "a" + ".a" * 20_000
COSTLY = {
    "key": (f"{DOTTED} = 1", "4 dotted parts"),
    "unfinished key": (DOTTED, "4 dotted parts"),
    "quoted key": ("a" + """ . "b\\"#"\t.'c='.""\t""" * 5000 + " = 1", "4 dotted parts"),
    "heading": (f"[{DOTTED}]", "4 dotted parts"),
    "list heading": (f"[[ {DOTTED} ]]", "4 dotted parts"),
    "inline key": (f"x = [{{{DOTTED} = 1}}]", "4 dotted parts"),
    "after quotes": (f"""x = {{a = \"\"\"'#\"\"\"\", b = '''\\'''', {DOTTED} = 1}}""", "4 dotted"),
    "headings": ("".join(f"[a{n}.b.c] # x\n" for n in range(5000)), "200 different keys"),
    "keys": ("".join(f"a{n}.b = []\n" for n in range(5000)), "200 different keys"),
    "number": ("x = " + "9" * 40_000, "1000 characters"),
    "fraction": ("x = 0." + "9_9" * 40_000, "1000 characters"),
    "hexadecimal": ("x = 0x" + "f" * 40_000, "1000 characters"),
}


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(("text", "cause"), COSTLY.values(), ids=COSTLY)
def test_a_costly_file_never_reaches_the_parser(read, text, cause, tmp_path, monkeypatch):
    (tmp_path / "file").write_text(f"# It's \"ours\n{text}\n")
    monkeypatch.delattr(tomllib, "loads")
    with pytest.raises(sa.InputError, match=rf"file, line \d+: [^.]* may have {cause}"):
        read(tmp_path / "file")


@pytest.mark.parametrize("piece", ["[", "{a=", '"\\', '\\"', "'", " ", "a ."])
def test_a_long_run_of_one_mark_is_refused(piece):
    with pytest.raises(sa.InputError):
        toml_files.parse("x = " + piece * 100_000, "file", "kind", 1)


PIECES = st.sampled_from([*"\"'\\\n#=[] ", '"""', "'''", "a.b.c.d.e.f", "9" * 1001, "\n[a]\n"])


@hypothesis.given(st.lists(st.lists(PIECES).map("".join)), st.booleans())
def test_strings_and_comments_may_hold_anything_and_hide_nothing(texts, multiline):
    fields = {"texts": texts, "numbers": [n / 7 for n in range(-150, 150)]}
    text = tomli_w.dumps({"format": "kind", "version": 1, **fields}, multiline_strings=multiline)
    text += "".join(f"# {line}\n" for x in texts for line in x.split("\n"))
    assert toml_files.parse(text, "file", "kind", 1) == fields
    with pytest.raises(sa.InputError, match="dotted parts"):
        toml_files.parse(text + "a.b.c.d.e = 1", "file", "kind", 1)


def test_terms_with_many_long_dotted_names_open(tmp_path):
    terms = sa.Terms({f"model.layers.{n}.attention.query.weight": 0 for n in range(500)})
    terms.save(tmp_path / "terms.toml")
    assert sa.Terms.load(tmp_path / "terms.toml") == terms
