"""Gathers what is wrong with a site's rows, to say it once. These words stay at the site."""

import warnings
from collections import Counter
from collections.abc import Iterable

from secure_agg_crypto.errors import InputError

MAX_LISTED = 5
"""For each column, and for rows as a whole."""
MAX_LINES = 40
MAX_COUNTED = 1000
"""Past this, a file that will be refused is read no further."""

Words = tuple[object, ...]


class Problems:
    def __init__(self, *, private: bool) -> None:
        self.private = private
        self.count = 0
        self._listed: Counter[str | None] = Counter()
        self._lines: list[tuple[int, Words]] = []

    @property
    def refused(self) -> bool:
        return self.count > 0 and not self.private

    @property
    def as_it_stands(self) -> str:
        """Ends a doubt that only other rows raise, since under privacy they may change nothing."""
        return " (it was read as it stands)" * self.private

    def add(self, row: int, column: str | None, *words: object) -> None:
        self.count += 1
        if self._listed[column] < MAX_LISTED and len(self._lines) < MAX_LINES:
            self._listed[column] += 1
            where = f"row {row}" if column is None else f"column {column!r}, row {row}"
            self._lines.append((row, (f"\n  {where}: ", *words)))

    def add_all(self, rows: list[int], column: str, words: Iterable[Words]) -> None:
        """Takes no more of `words` than can be listed."""
        for row, line in zip(rows[:MAX_LISTED], words, strict=False):
            self.add(row, column, *line)
        self.count += len(rows[MAX_LISTED:])

    def check_count(self) -> None:
        if self.refused and self.count > MAX_COUNTED:
            raise InputError(f"over {MAX_COUNTED} problems, among them:", *self._words())

    def finish(self) -> None:
        if not self.count:
            return
        title = f"{self.count} problem{'s' * (self.count > 1)}"
        more = self.count - len(self._lines)
        words = [*self._words(), f"\n  and {more} more" * (more > 0)]
        if not self.private:
            raise InputError(f"{title}:", *words)
        parts = (
            f"{title} in the rows. Under privacy these refuse nothing: a number out of range is "
            "clamped, any other such cell is blank, and such a row is left out:",
            *words,
        )
        warning = RuntimeWarning("".join(map(str, parts)))
        vars(warning)["parts"] = parts  # So that the command line can name its flags.
        warnings.warn(warning, stacklevel=2)

    def _words(self) -> list[object]:
        return [word for _, line in sorted(self._lines, key=lambda x: x[0]) for word in line]
