"""The inputs of `simulate`: seeded, and within the bounds, so that nothing is clipped."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import secure_agg as sa
from secure_agg._cli.terms_options import TermsOptions
from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.records import MAX_RECORDS
from secure_agg_crypto.structure.tensors import Array, placeholder

DEFAULT_RECORDS = 1000
_LARGEST_INTEGER = 2**20
"""So that the plain sum is exact in float64."""
_FLOAT_BOUNDS = 1e-30, 1e30
"""What float32 holds, with room for a sum."""
_SHARE_OF_BOUND = 0.999
"""An update is rounded as it is added to the model, and must still fit."""


class RandomInputs:
    """float32 values, or integers if the settings have `max_input` or `sensitivity`.

    With `sampling_rate`, each client has so many `records` of those floats.
    """

    def __init__(
        self, settings: TermsOptions, clients: int, values: int, records: int | None
    ) -> None:
        if records is not None and settings.sampling_rate is None:
            raise InputError("--records needs --sampling-rate")
        records = DEFAULT_RECORDS if records is None else records
        self.records = check_integer("records", records, least=1, most=MAX_RECORDS)
        whole = bool(settings.max_input or settings.max_total) or settings.sensitivity is not None
        if whole and (settings.float_bound or settings.updates):
            raise InputError(
                "--max-input and --sensitivity simulate integers, so --float-bound and --updates "
                "cannot go with them"
            )
        like = placeholder((values,), np.dtype(np.int64 if whole else np.float32))
        keywords = settings.keywords(like)
        if not whole and settings.l2_bound is None:
            keywords.setdefault("float_bound", 1)
        if whole and not settings.mean:
            keywords.setdefault("max_input", 1)
        self.terms = terms = sa.Terms(like, **keywords)
        self.keywords: dict[str, Any] = {}
        """What the round needs beside its terms."""
        draw: Callable[[int], Any]
        if whole:
            draw = functools.partial(_integers, values, keywords.get("max_input", 1))
            if terms.max_total:
                draw = functools.partial(_within, terms.max_total, draw)
        else:
            bound = terms.l2_bound or terms.float_bound
            if not _FLOAT_BOUNDS[0] <= bound <= _FLOAT_BOUNDS[1]:
                raise InputError("simulate takes a bound from {:g} to {:g}".format(*_FLOAT_BOUNDS))
            bound *= _SHARE_OF_BOUND if terms.updates else 1
            draw = functools.partial(_floats, values, bound, bool(terms.l2_bound))
        if settings.sampling_rate is not None:
            draw = functools.partial(_records, self.records, draw)
        elif terms.updates:
            self.keywords["broadcast"] = start = draw(clients)
            draw = functools.partial(_moved, start, draw)
        if terms.max_weight is not None:
            weights = np.random.default_rng(clients).uniform(0.5, 1, clients) * terms.max_weight
            self.keywords["weights"] = [
                max(math.floor(weight), 1) if terms.whole_weights else weight
                for weight in weights.tolist()
            ]
        self._values = values
        self.loaders: list[Callable[[], Any]] = [functools.partial(draw, c) for c in range(clients)]

    def plain_result(self, included: list[int]) -> Array:
        weights = self.keywords.get("weights", [1] * len(self.loaders))
        total = np.zeros(self._values)
        for client in included:
            total += self.loaders[client]() * np.float64(weights[client])
        return total / float(sum(weights[c] for c in included)) if self.terms.mean else total


def _floats(count: int, bound: float, by_norm: bool, client: int) -> Array:
    values = np.random.default_rng(client).random(count, np.float32) * 2 - 1
    norm = float(np.linalg.norm(values.astype(np.float64))) if by_norm else 1
    return np.asarray(values * np.float32(bound / (norm or 1)))


def _integers(count: int, most: int, client: int) -> Array:
    return np.random.default_rng(client).integers(min(most, _LARGEST_INTEGER) + 1, size=count)


def _within(total: int, draw: Callable[[int], Array], client: int) -> Array:
    """Keeps values, in a random order, until the total is spent."""
    spent = np.minimum(draw(client).cumsum(), min(total, 2**62))
    return np.random.default_rng(client).permutation(np.diff(spent, prepend=0))


def _records(count: int, draw: Callable[[int], Array], client: int) -> sa.Records:
    return sa.Records(count, lambda indices: np.stack([draw(client * count + i) for i in indices]))


def _moved(start: Array, draw: Callable[[int], Array], client: int) -> Array:
    return np.asarray(start + draw(client))
