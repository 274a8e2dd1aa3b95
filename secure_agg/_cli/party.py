"""What the commands of a collection are given in common."""

import functools
import os
from pathlib import Path
from typing import Any

from secure_agg._cli import options
from secure_agg._cli.subject import Subject
from secure_agg._model_files import outputs, reading
from secure_agg._parties.collected.agreement import Agreement
from secure_agg._parties.credentials import Credentials
from secure_agg._records.record import FILE_NAME, RoundRecord
from secure_agg_crypto import progress
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.files import replacing
from secure_agg_crypto.rounds import buffers
from secure_agg_crypto.structure.sizes import check_memory
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer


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
        """For `Collection`. A passphrase is asked for once."""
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
    return bytes(read_message(path, most))


def read_message(path: Path, most: int) -> Buffer:
    """At most so many bytes of a file that someone sent, which may be anything."""
    try:
        with reading.Watch().open(path, "cannot be read") as file:
            size, step = min(most, os.fstat(file.fileno()).st_size), buffers.PIECE_BYTES
            scratch.check_room(size, f"reading {path}")
            parts = (file.read(min(step, size - start)) for start in range(0, size, step))
            return buffers.gathered("reading", parts, size)
    except InputError as error:
        raise UnreadableError(*error.parts) from None


def write_message(path: Path, data: Buffer) -> None:
    outputs.check_room(path, len(data))
    with (
        replacing(path) as partial,
        partial.open("wb") as file,
        progress.bar("writing", len(data)) as advance,
    ):
        for piece in buffers.pieces(data):
            advance(file.write(piece))
