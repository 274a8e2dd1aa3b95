"""A study, from its file to its tables."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from secure_agg.studies import _account, _rows, _study_file, _sums, _tables
from secure_agg.studies._design import Design
from secure_agg.studies._findings import Findings, Table
from secure_agg.studies._statistics import method_of
from secure_agg.studies._statistics.method import Integers
from secure_agg.studies._tally import Tally
from secure_agg_crypto.errors import InputError, InputTypeError, concerning, respell_options
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.terms.terms import Terms

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """The columns that each site has, and the statistics that one secure sum of them gives.

    Make one with `Study.load`.

    >>> import pandas as pd
    >>> from pathlib import Path
    >>> from secure_agg.studies import Study
    >>> _ = Path("study.toml").write_text('''
    ... format = "secure-agg-study"
    ... version = 1
    ... name = "Ages"
    ... columns.age = { type = "number", range = [0, 120] }
    ... statistics = [{ name = "age", kind = "summary", of = "age" }]
    ... ''')
    >>> study = Study.load("study.toml")
    >>> sites = [pd.DataFrame({"age": ages}) for ages in ([30, 40], [50, None], [60, 70])]
    >>> result = sa.secure_sum([study.reduce(rows) for rows in sites], terms=study.terms)
    >>> study.tables(result)["age"].round(1)
       count  missing  total  mean    sd
    0      5        1    250  50.0  15.8

    Args:
        design: What `load` has read and checked.
    """

    def __init__(self, design: Design) -> None:
        if not isinstance(design, Design):
            raise InputTypeError("open a study with Study.load(path)")
        self._design = design
        digest = _sums.digest_of(design)
        carrier = _sums.NoisySums if design.privacy else _sums.ExactSums
        self._sums = [carrier(method_of(statistic), digest) for statistic in design.statistics]
        self._terms = _sums.terms_of(design, self._sums)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Reads a study file.

        Args:
            path: The file.

        Returns:
            The study.

        Raises:
            InputError: The file is unreadable, wrong or past a limit. The message names the place.
        """
        try:
            design = _study_file.load(path)
            with concerning(os.fspath(path)):
                return cls(design)
        except InputError as error:
            respell_options(error)  # The fault is in the file, which has keywords.
            raise

    @property
    def terms(self) -> Terms:
        """The terms for any round or collection. Studies that differ have unequal terms."""
        return self._terms

    def reduce(
        self, rows: Any, *, sheet: str | None = None, decimal: str = "."
    ) -> dict[str, Integers]:
        """Adds up a site's rows, in memory that does not grow with them.

        Args:
            rows: A DataFrame, or the path of a CSV, TSV, xlsx or Parquet file.
            sheet: The sheet to read, if a workbook has several. Other rows pass over it.
            decimal: The decimal mark of numbers that are text: "." or ",".

        Returns:
            The site's value under `terms`. It is exact and private: noise and masks come later.

        Raises:
            InputError: The rows have problems, which the message lists with their values. Under
                privacy a wrong cell is clamped or left out, with a warning.
        """
        return self._reduce(rows, sheet=sheet, decimal=decimal)

    def tables(self, result: Any) -> dict[str, "pd.DataFrame"]:
        """Works out each statistic. A group under `min_count` keeps one row, of NaN.

        What cannot be worked out, such as a singular regression, is NaN too, and a warning says
        why. A table's `attrs["notes"]` has its count of missing rows and any log-rank test.

        Args:
            result: The `Result` of a round or collection under `terms`. Its bare value will do,
                but does not say how much noise there is.

        Returns:
            A DataFrame for each statistic, by name. Under privacy, a column `NAME_noise` has the
            standard deviation of the noise in `NAME`.

        Raises:
            InputError: The result is not of this study.
        """
        tables = self._findings(result, (), ()).tables
        for table in tables:
            for fault in table.faults:
                warnings.warn(f"{table.name}: {fault}", RuntimeWarning, stacklevel=2)
        return {table.name: _frame(table) for table in tables}

    def __repr__(self) -> str:
        return f"<Study {self._design.name!r}>"

    def _reduce(
        self,
        rows: Any,
        *,
        sheet: str | None = None,
        decimal: str = ".",
        progress: Callable[[int, int], None] | None = None,
    ) -> dict[str, Integers]:
        tallies, seen = [Tally(sums.method) for sums in self._sums], 0
        for chunk in _rows.read(
            rows, self._design, sheet=sheet, decimal=decimal, progress=progress
        ):
            size = len(next(iter(chunk.values())).values)
            seen += size
            for tally in tallies:
                tally.add(chunk, size)
        if not seen:
            warnings.warn("there are no rows below the header", RuntimeWarning, stacklevel=3)
        packed = (x.pack(tally.result()) for x, tally in zip(self._sums, tallies, strict=True))
        return {key: tensor for tensors in packed for key, tensor in tensors.items()}

    def _shown(self, value: Mapping[str, Integers]) -> list[str]:
        return _account.own_sums(self._design, [(x.method, x.unpack(value)) for x in self._sums])

    def _findings(
        self, result: Any, contributors: Sequence[str], absent: Sequence[str]
    ) -> Findings:
        value = self._checked(getattr(result, "value", result))
        by_path = getattr(getattr(result, "report", None), "noise_stds", None)
        paths = (leaf.path for leaf in self._terms.like.leaves)
        noises = {key: by_path[x] for key, x in zip(value, paths, strict=True)} if by_path else {}
        tables = (
            _tables.table_of(sums.method, self._design, sums.unpack(value), sums.noise(noises))
            for sums in self._sums
        )
        return Findings(tuple(tables), tuple(contributors), tuple(absent))

    def _checked(self, value: Any) -> dict[str, Integers]:
        shapes = {key: shape for sums in self._sums for key, shape in sums.shapes.items()}
        if isinstance(value, Mapping) and value.keys() == shapes.keys():
            arrays = {key: np.asarray(value[key]) for key in shapes}
            if all(x.shape == shapes[key] and x.dtype == np.int64 for key, x in arrays.items()):
                return arrays
        raise InputError(
            f"this is not a sum of the study {self._design.name!r}; give the result of a round "
            "under its terms, from the same study file"
        )


def _frame(table: Table) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(list(table.rows), columns=list(table.columns))
    frame = frame.astype({name: float for name in table.columns if frame[name].isna().all()})
    frame.attrs["notes"] = [*table.notes, *table.faults]
    return frame
