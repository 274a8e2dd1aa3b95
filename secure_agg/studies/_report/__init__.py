"""A study's report: a CSV for each statistic, and one page that needs no other file."""

from typing import Protocol

from secure_agg.studies._design import Design
from secure_agg.studies._findings import Findings
from secure_agg.studies._report import page, spreadsheet
from secure_agg_crypto.terms.fingerprints import fingerprint
from secure_agg_crypto.terms.terms import Terms

PAGE = "report.html"


class _Study(Protocol):
    @property
    def _design(self) -> Design: ...

    @property
    def terms(self) -> Terms: ...


def files(study: _Study, findings: Findings) -> dict[str, bytes]:
    """Each file's content by its name. The same findings give the same bytes at every party."""
    sheets = {spreadsheet.name(table): spreadsheet.write(table) for table in findings.tables}
    return sheets | {PAGE: page.write(study._design, fingerprint(study.terms), findings)}
