"""Names what mail and chat programs do to a pasted file. It never quotes the file."""

import re

_MARKS = {
    r"^\s*(```|~~~)": "a code fence; delete that line, and its partner",
    r"^\s*>": "mail quoting; delete the '>' from the start of each line",
    "[\u00a0\u2007\u202f]": "a no-break space; type ordinary spaces in place of such ones",
    "[\u2018-\u201f\u00ab\u00bb]": "curly quotes; type straight ones in their place",
    "[\u00ad\u200b-\u200f\u2060\ufeff]": "an invisible character; type the line again",
    "[\u2000-\u200a\u205f\u3000]": "a typographic space; type an ordinary one in its place",
    r"^\s*\w+ =3D ": "mail's quoted-printable encoding; save the file from a mail program",
}
_STRING = r'(?<!\\)"(?:[^"\\]|\\.)*+"'
_UNFINISHED = re.compile(r'\s*\w+\s*=\s*("(?:[^"\\]|\\.)*+)?')


def diagnose(line: str) -> str | None:
    """What is wrong with a line that is not valid TOML, if pasting explains it."""
    syntax = re.sub(_STRING, '""', line[:10_000]).partition("#")[0]
    for pattern, cause in _MARKS.items():
        if re.search(pattern, syntax):
            return f"it has {cause}"
    if _UNFINISHED.fullmatch(line[:10_000]):
        return "it ends early, as a wrapped line does; join it to the next, or finish it"
    return None
