"""A study as a command's subject. Importing this needs the extra `studies`.

What is published is the findings, as the bytes of one tensor. The sums stay in the server's memory
and state, so nothing that is written, signed or shared tells a member more than the report does.
"""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import secure_agg as sa
from secure_agg._cli import display, flags
from secure_agg._cli.report_folder import SIGNED_FILES, ReportFolder
from secure_agg._cli.subject import Subject, Writer
from secure_agg._model_files.model_meaning import Settings
from secure_agg._model_files.tensor_files import Input, Template, template_of
from secure_agg.studies import Study, _report, _shared
from secure_agg.studies._findings import Findings
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.protocols.interface import resolve
from secure_agg_crypto.rounds.report import Report, Result
from secure_agg_crypto.terms.fingerprints import fingerprint

_FINDINGS = "findings"


class StudySubject(Subject):
    def __init__(self, path: Path, sheet: str | None, decimal: str) -> None:
        super().__init__(path)
        self._study, self._sheet, self._decimal = Study.load(path), sheet, decimal
        self._last: _Rows | None = None

    @functools.cached_property
    def terms(self) -> sa.Terms:
        return self._study.terms

    def check_protocol(self, name: str) -> None:
        """The round would refuse too, but with advice for terms, which a study does not show."""
        if resolve(name).proves_inputs and (self.terms.modulus or self.terms.privacy):
            raise InputError(
                f"the {name} protocol can prove only a study of counts, without privacy; use "
                "two-server for this one"
            )

    def input(self, path: Path, *, configs: bool = False) -> Input:
        self._last = _Rows(path, self._study, self._sheet, self._decimal)
        return self._last

    def shown_report(self, report: Report) -> Report:
        """The noise of the sums says little. The tables state their own."""
        return dataclasses.replace(report, noise_stds={})

    def names(self, paths: Sequence[Path]) -> list[str]:
        by_file: dict[str, str] = {}
        for path in paths:
            if (file := os.path.realpath(path)) in by_file:
                raise InputError(f"{path} is given twice, so its rows would count twice")
            by_file[file] = repr(str(path))[1:-1] if not str(path).isprintable() else str(path)
        return list(by_file.values())

    def checked(self, path: Path, value: Any, fit: object) -> list[str]:
        warned = self._last is not None and self._last.warned
        verdict = "has warnings, above, but would be taken by" if warned else "fits"
        return [
            *self._study._shown(value),
            fingerprint_line(self._study),
            f"{path} {verdict} the study {self.terms.name!r}; nothing was sent",
        ]

    def published(self, result: Result, names: Sequence[str] = ()) -> Result:
        included, absent = (
            tuple(names[x] if isinstance(x, int) else x for x in clients)
            for clients in (result.report.included, result.report.dropped)
        )
        text = _shared.write(self._study._findings(result, included, absent))
        return Result({_FINDINGS: np.frombuffer(text, np.uint8)}, result.report)

    def also_signed(self, value: Any) -> dict[str, Any]:
        files = _report.files(self._study, self._findings(value))
        return {SIGNED_FILES: {name: hashlib.sha256(x).hexdigest() for name, x in files.items()}}

    def check_shared(self, value: Any, like: Any) -> None:
        text = value.get(_FINDINGS) if isinstance(value, dict) and len(value) == 1 else None
        if not (isinstance(text, np.ndarray) and text.dtype == np.uint8):
            raise ProtocolError(
                "what the server shared is not a study's findings; its operator must give --study"
            )
        self._findings(value)

    def output(
        self, path: Path, template: Template, in_use: Iterable[Path], *, keep_dtypes: bool
    ) -> Writer:
        return ReportFolder(path, in_use, self._files)

    def occupies(self, path: Path, template: Template) -> bool:
        return os.path.isfile(path / _report.PAGE)

    def printed(self, value: Any, like: Any, *, keep_dtypes: bool) -> str:
        _show_faults(self._findings(value))
        return bytes(value[_FINDINGS]).decode().rstrip()

    def _findings(self, value: Any) -> Findings:
        return _shared.read(value[_FINDINGS].tobytes(), self._study._design)

    def _files(self, value: Any) -> dict[str, bytes]:
        findings = self._findings(value)
        _show_faults(findings)
        return _report.files(self._study, findings)


class _Rows(Input):
    """A site's rows, read as the sums that a study takes from them."""

    def __init__(self, path: Path, study: Study, sheet: str | None, decimal: str) -> None:
        self.path, self._study, self._sheet, self._decimal = path, study, sheet, decimal
        self.warned = False

    @property
    def files(self) -> list[Path]:
        return [self.path]

    def settings(self) -> Settings:
        return {}

    def template(self) -> Template:
        return template_of(self._study.terms.like)

    def like(self) -> Any:
        return self.template().like

    def load(self) -> Any:
        try:
            with display.holding_warnings() as held, display.reading() as progress:
                value = self._study._reduce(
                    self.path, sheet=self._sheet, decimal=self._decimal, progress=progress
                )
        except InputError as error:
            if len(lines := flags.worded(error).split("\n")) == 1:
                raise
            display.show_lines(lines, stderr=True)
            raise InputError(
                f"{self.path} does not fit the study, for the reasons above; nothing was sent"
            ) from None
        self.warned = bool(held)
        for warning in held:
            display.show_lines(f"warning: {self.path}, {warning}".split("\n"), stderr=True)
        return value

    def loader(self) -> Callable[[], Any]:
        return functools.partial(dict, self.load())


def fingerprint_line(study: Study) -> str:
    return f"{fingerprint(study.terms)}  the study"


def _show_faults(findings: Findings) -> None:
    display.show_warnings(f"{x.name}: {fault}" for x in findings.tables for fault in x.faults)
