"""A client's value as records, of which the library draws a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import InputError, InputTypeError, Option

MAX_RECORDS = 2**28
"""A ring has room for a sample of so many at each client, so no client's own count shows."""


class Records:
    """A client's value under `Privacy(sampling_rate=...)`, which hides each record.

    The library draws the sample, scales each record down to `l2_bound`, and adds the noise.

    >>> rows = np.ones((1000, 2))
    >>> sites = [sa.Records(len(rows), lambda indices: rows[indices])] * 3
    >>> privacy = sa.Privacy(epsilon=2, delta=1e-5, sampling_rate=0.5)
    >>> total = sa.secure_sum(sites, like=np.zeros(2), l2_bound=2, privacy=privacy).value
    >>> (total / 1500).round().tolist()
    [1.0, 1.0]

    Args:
        count: How many records the client holds, up to 2**28. It stays with the client.
        values: Gets the indices of sampled records, a chunk at a time, and returns the structure of
            `like` with one more leading axis. Warning: each row must depend on its own record
            alone, and the function must not fail because of the data. A record that holds NaN,
            infinity or a gap counts as zeros. Simulated clients run in threads, so give each its
            own PyTorch module.

    Raises:
        InputError: `count` is no whole number in range, or `values` is no function.

    Each record is drawn by itself, afresh for each upload. Records are added in fixed point, and
    rounding the sum adds under 0.4% to the norm that is accounted. Renyi orders above 4,096 get no
    credit for the sampling.

    Outside a simulation, an empty sample reads the first record and discards it, so that unfit
    terms fail whatever the sample. They still show a site that has no records.
    """

    def __init__(self, count: int, values: Callable[[NDArray[np.int64]], Any]) -> None:
        self.count = check_integer("the count of Records", count, least=0, most=MAX_RECORDS)
        if not callable(values):
            raise InputError(
                f"Records needs a function from indices to values, found {type(values).__name__}; "
                "for an array, give lambda indices: array[indices]"
            )
        self.values = values

    def __repr__(self) -> str:
        return "Records(...)"


def refuse_records(value: Any, path: str) -> None:
    if isinstance(value, Records):
        raise InputTypeError(
            *(f"{path}: Records need a privacy with ", Option("sampling_rate"), ", and "),
            *(Option("l2_bound"), " and like. They are a client's whole value in a sum of arrays"),
            "; a mean or a computation takes none",
        )
