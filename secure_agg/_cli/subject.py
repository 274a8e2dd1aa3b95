"""What a command works on: tensors under terms, or rows under a study.

A `Subject` knows how a member's file is read, what is published of a result, and how that is
written. The commands ask it, and never which kind it is.
"""

import contextlib
import functools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import secure_agg as sa
from secure_agg._cli.terms_summary import summary
from secure_agg._model_files import reading
from secure_agg._model_files.numpy_files import LONE_NAME
from secure_agg._model_files.outputs import Output
from secure_agg._model_files.tensor_files import Input, Template, first_mismatch, named, template_of
from secure_agg._parties.collected.sharing import result_digest
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.rounds.report import Report, Result
from secure_agg_crypto.structure.structure import Structure

SIGNED_CAST = "result_in_kept_dtypes"
_HEAD_BYTES = 2**16


class Writer(Protocol):
    """An `--out` that has been found usable. It takes a published value."""

    labels: Structure | None

    @property
    def is_folder(self) -> bool: ...

    def write(self, value: Any) -> None: ...

    def deliver(self, value: Any, state: StrPath | None = None) -> None:
        """Like `write`, but a result that cannot be written is kept elsewhere."""


class Subject:
    """Tensors in files, under the terms in the file `path` if there is one."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    @functools.cached_property
    def terms(self) -> sa.Terms | None:
        return None if self.path is None else _load_terms(self.path)

    def required(self) -> tuple[sa.Terms, Path]:
        """For a command that cannot do without terms."""
        if self.terms is None or self.path is None:
            raise InputError("give --terms FILE for tensors, or --study FILE for rows")
        return self.terms, self.path

    def input(self, path: Path, *, configs: bool = False) -> Input:
        return Input(path, configs=configs).excluding(self.terms.exclude if self.terms else ())

    def names(self, paths: Sequence[Path]) -> list[str]:
        """What a result calls the clients that these files stand for."""
        return list(map(str, paths))

    def checked(self, path: Path, value: Any, fit: object) -> list[str]:
        """What `check` says of a file that fits."""
        return [*summary(self.required()[0]), f"{path} fits the terms; {fit}"]

    def shown_report(self, report: Report) -> Report:
        """What a terminal is told of a round."""
        return report

    def published(self, result: Result, names: Sequence[str] = ()) -> Result:
        """All of a result that is written, signed or shared. `names` are for numbered clients."""
        return result

    def also_signed(self, value: Any) -> dict[str, Any]:
        """The other forms that files give a published value, as fields of a signed result."""
        try:
            cast = result_digest(sa.cast_like(value, template_of(self.required()[0].like).like))
        except InputError:  # It does not fit the terms' dtypes, so no file holds it that way.
            return {}
        return {} if cast == result_digest(value) else {SIGNED_CAST: cast}

    def check_shared(self, value: Any, like: Any) -> None:
        """Refuses what a server sent, if it is not a published value for this template."""
        if mismatch := first_mismatch(value, like):
            raise ProtocolError(
                f"the result that the server shared is not this round's: {mismatch}"
            )

    def output(
        self, path: Path, template: Template, in_use: Iterable[Path], *, keep_dtypes: bool
    ) -> Writer:
        return Output(path, template, in_use, keep_dtypes=keep_dtypes)

    def occupies(self, path: Path, template: Template) -> bool:
        """Whether `path` is a folder that an earlier run may have written."""
        return bool(template.folder and os.path.isdir(path) and os.listdir(path))

    def printed(self, value: Any, like: Any, *, keep_dtypes: bool) -> str:
        """A published value as JSON."""
        arrays = {name: np.asarray(named(value)[name]) for name in named(like)}
        if keep_dtypes:
            arrays = sa.cast_like(arrays, named(like))
        shown = arrays if isinstance(value, dict) else arrays[LONE_NAME]
        return json.dumps(shown, default=lambda array: array.tolist())


def _load_terms(path: Path) -> sa.Terms:
    try:
        return sa.Terms.load(path)
    except InputError as error:
        with contextlib.suppress(InputError), reading.Watch().open(path, "cannot be read") as file:
            if b"secure-agg-study" in file.read(_HEAD_BYTES):
                error.add_note("if it is a study, give it as --study, or read it with study --from")
        raise
