"""A collection's result as files: what is published, and beside it what the server signed."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from secure_agg._cli import destination, report_folder
from secure_agg._cli.party import OwnFiles
from secure_agg._cli.report_folder import SIGNED_FILES
from secure_agg._cli.subject import SIGNED_CAST, Subject
from secure_agg._model_files import outputs
from secure_agg._model_files.numpy_files import LONE_NAME
from secure_agg._model_files.rescue import FAULTS, UnwrittenError
from secure_agg._model_files.tensor_files import Input
from secure_agg._parties.collected.sharing import EXCLUDED, ServedCollection, result_digest
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.evidence import Evidence
from secure_agg_crypto.rounds.report import Result


class PublishedCollection(ServedCollection):
    """Signs and shares what its subject publishes, and signs the forms that files give that."""

    def __init__(self, subject: Subject, **keywords: Any) -> None:
        self._subject = subject
        self._published: Result | None = None
        super().__init__(subject.required()[0], **keywords)

    def published(self, result: Result) -> Result:
        self._published = self._published or self._subject.published(result)
        return self._published

    def signed_result(self) -> Evidence:
        return self._with_forms

    @functools.cached_property
    def _with_forms(self) -> Evidence:
        plain, own = super().signed_result(), self.agreement.own
        forms = self._subject.also_signed(self._published and self._published.value)
        if not forms:
            return plain
        return Evidence.signed("result", plain.fields | forms, own.identity, own.name)


def excluded_from(evidence: Evidence) -> list[str]:
    patterns = evidence.fields.get(EXCLUDED, [])
    if not (isinstance(patterns, list) and all(isinstance(x, str) for x in patterns)):
        raise ProtocolError(f"the signed result's {EXCLUDED!r} is not a list of patterns")
    return patterns


def holds(path: Path, evidence: Evidence) -> bool:
    """Whether a file or a folder has the very tensors, or the report, that the server signed."""
    if SIGNED_FILES in evidence.fields:
        return not report_folder.compare(path, evidence.fields[SIGNED_FILES])[0]
    value = Input(path).excluding(excluded_from(evidence)).load()
    lone = isinstance(value, dict) and list(value) == [LONE_NAME]
    signed = evidence.fields["result"], evidence.fields.get(SIGNED_CAST)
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
            own.subject.output, out, self.template, self.in_use, keep_dtypes=keep_dtypes
        )
        self.occupied = own.subject.occupies(out, self.template)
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
