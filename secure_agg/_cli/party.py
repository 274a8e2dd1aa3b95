"""What the commands of a collection are given in common."""

import functools
import os
from pathlib import Path
from typing import Any

from secure_agg._cli import options
from secure_agg._cli.subject import Subject
from secure_agg._model_files import reading
from secure_agg._parties.collected.agreement import Agreement
from secure_agg._parties.credentials import Credentials
from secure_agg._records.record import FILE_NAME, RoundRecord
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.structure.sizes import check_memory


class OwnFiles:
    """A party's roster, key, subject and state folder."""

    def __init__(self, roster: Path, key: Path, subject: Subject, state: Path | None) -> None:
        self._roster, self._key, self.subject = roster, key, subject
        self.terms, terms = subject.required()
        self.terms_path = terms
        if not self.terms.name:
            raise InputError(
                f"a collection is known by the name of its terms, and {terms} has none; write "
                "them with `terms --name`"
            )
        with concerning(str(terms)):
            check_memory(self.terms.like)
        self.state = state or Path(f"{key}.state")
        self.in_use = [roster, key, terms, self.state / FILE_NAME]
        """What no output may replace."""

    @functools.cached_property
    def keywords(self) -> dict[str, Any]:
        """For `submit`, `Collection` and `release`. A passphrase is asked for once."""
        files = {"roster": self._roster, "key": self._key, "state": self.state}
        return files | {"passphrase": options.passphrase_for(self._key)}

    def check_record(self) -> None:
        """Finds an unusable state folder before a wait that may take days."""
        RoundRecord(self.state).close()

    def agreement(self, placement: str) -> Agreement:
        own = Credentials.load(placement, self._roster, self._key, self.keywords["passphrase"])
        return Agreement(self.terms, own)


class UnreadableError(InputError):
    """A fault of one file, and not of the state folder."""


def record_in(state: Path) -> Path:
    if not os.path.isfile(path := state / FILE_NAME):
        raise InputError(f"there is no round record at {path}; by default it is in KEY.state")
    return path


def read_start(path: Path, most: int) -> bytes:
    """At most so many bytes of a file that someone sent, which may be anything."""
    try:
        with reading.Watch().open(path, "cannot be read") as file:
            return file.read(min(most, os.fstat(file.fileno()).st_size))
    except InputError as error:
        raise UnreadableError(*error.parts) from None
