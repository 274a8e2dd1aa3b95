"""A chunk of a site's rows, as reading gives it to the statistics."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

MAX_CHUNK_ROWS = 2**18


class Cells(NamedTuple):
    """One column of a chunk."""

    values: NDArray[np.int64]
    """A number in its column's units and range, or the place of a category or boolean among its
    column's `groups`. Where the cell is blank, it means nothing."""
    blank: NDArray[np.bool_]


Chunk: TypeAlias = Mapping[str, Cells]
"""By the column's name in the study."""
