"""Notes in a roster file of the keys that replaced others, whose records must not be lost.

A note is a comment, so every release reads the file, and the roster's fingerprint ignores it.
"""

import os
from collections.abc import Iterable

from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity import toml_files
from secure_agg_crypto.identity.identities import PublicIdentity

EMPTY_RECORD = (
    "an empty record forgets which rounds and names were answered, and the privacy spent; give the "
    "old key's state folder as state= or --state"
)


def notes(members: Iterable[PublicIdentity]) -> str:
    return "".join(f"# Replaces an earlier key: {member.fingerprint}\n" for member in members)


def noted(roster: StrPath, members: Iterable[PublicIdentity]) -> list[PublicIdentity]:
    """Those of the members that the file has a note of. A pipe cannot be read again."""
    text = toml_files.read_text(roster) if os.path.isfile(roster) else ""
    lines = {line.strip() for line in text.splitlines()}
    return [member for member in members if notes([member]).strip() in lines]
