"""A collection's result as files: the tensors, and beside them what the server signed."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import secure_agg as sa
from secure_agg._cli import destination
from secure_agg._cli.party import OwnFiles
from secure_agg._model_files import outputs
from secure_agg._model_files.numpy_files import LONE_NAME
from secure_agg._model_files.rescue import FAULTS, UnwrittenError
from secure_agg._model_files.tensor_files import Input, template_of
from secure_agg._parties.collected.sharing import ServedCollection, result_digest
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.identity.evidence import Evidence

_CAST = "result_in_kept_dtypes"


class PublishedCollection(ServedCollection):
    """Also signs the result in the terms' dtypes, as a folder or `--keep-dtypes` has it."""

    def signed_result(self) -> Evidence:
        return self._with_cast

    @functools.cached_property
    def _with_cast(self) -> Evidence:
        plain, own = super().signed_result(), self.agreement.own
        try:
            like = template_of(self.agreement.terms.like).like
            cast = result_digest(sa.cast_like(self.result and self.result.value, like))
        except InputError:  # It does not fit them, so no file holds it that way.
            return plain
        if cast == plain.fields["result"]:
            return plain
        return Evidence.signed("result", plain.fields | {_CAST: cast}, own.identity, own.name)


def holds(path: Path, evidence: Evidence) -> bool:
    """Whether a file or a model folder has the very tensors that the server signed."""
    value = Input(path).load()
    lone = isinstance(value, dict) and list(value) == [LONE_NAME]
    signed = evidence.fields["result"], evidence.fields.get(_CAST)
    return any(result_digest(x) in signed for x in ([value, value[LONE_NAME]] if lone else [value]))


class ResultFiles:
    """`--out` and its signed result. Making this checks that they can be written."""

    def __init__(
        self, out: Path, own: OwnFiles, source: Input | None, *, keep_dtypes: bool
    ) -> None:
        self.out, self.signed = out, Path(f"{out}.signed.json")
        self.template = destination.template_for(own.terms, own.terms_path, source)
        self.in_use = [*own.in_use, *(source.files if source else ())]
        self._labels = own.terms.like
        self._output = functools.partial(
            outputs.Output, out, self.template, self.in_use, keep_dtypes=keep_dtypes
        )
        self.occupied = bool(self.template.folder and os.path.isdir(out) and os.listdir(out))
        """A folder is never replaced, but an earlier run may have written this very result."""
        if not self.occupied:
            self._output()
        outputs.check_file(self.signed, self.in_use)

    def is_written(self, evidence: Evidence | None) -> bool:
        """Raises if the folder holds anything but this result."""
        if self.occupied:
            with contextlib.suppress(InputError):
                if evidence and holds(self.out, evidence):
                    return True
            self._output()
        return False

    def write(self, value: Any, evidence: Evidence) -> None:
        if not self.is_written(evidence):
            with repeatable():
                output = self._output()
                output.labels = self._labels
                output.write(value)
        with repeatable():
            outputs.write_bytes(self.signed, evidence.text)


@contextlib.contextmanager
def repeatable() -> Iterator[None]:
    """For writing what a state folder holds. Unlike a round's result, it needs no rescue."""
    try:
        yield
    except FAULTS as error:
        cause = str(error) or "there is not enough memory"
        raise UnwrittenError(f"{cause}; nothing is lost: mend that, and run this again") from None
