"""The fingerprint of terms."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

from secure_agg_crypto.identity import identities
from secure_agg_crypto.privacy.accounting import Privacy
from secure_agg_crypto.structure.labelling import deciding_details
from secure_agg_crypto.terms import bounds
from secure_agg_crypto.terms.terms import Terms


def fingerprint(terms: Terms) -> str:
    """A short digest that people compare, to see that they hold the same terms.

    An option at its default takes no part, so a new one changes none. Nor do the names and
    kinds of labels, unless they decide where a value goes.
    """
    tensors_and_labels = (*terms._meaning[:2], *deciding_details(terms.like))
    text = json.dumps(["secure-agg-terms", _plain((*tensors_and_labels, options_set(terms)))])
    return identities.fingerprint(hashlib.sha256(text.encode()).digest())


def options_set(terms: Terms) -> list[tuple[str, Any]]:
    """Those that are set, apart from the tensors and their bounds."""
    fields = [f for f in dataclasses.fields(terms) if f.name not in ("like", *bounds.OPTIONS)]
    return sorted(
        (f.name, getattr(terms, f.name)) for f in fields if getattr(terms, f.name) != f.default
    )


def _plain(part: Any) -> Any:
    """One spelling in JSON for all that Python holds equal."""
    if isinstance(part, frozenset):
        return sorted(map(_plain, part), key=json.dumps)
    if isinstance(part, tuple | list):
        return list(map(_plain, part))
    if isinstance(part, np.dtype):
        return part.name
    if isinstance(part, bounds.ByPath):
        return _plain(sorted(part.items()))
    if isinstance(part, Privacy):  # An option that 0.2 lacks takes no part unless it is set.
        return _plain([x for name, x in vars(part).items() if x or name != "sampling_rate"])
    if dataclasses.is_dataclass(part):
        return [_plain(getattr(part, f.name)) for f in dataclasses.fields(part) if f.compare]
    if isinstance(part, bool) or (isinstance(part, float) and part.is_integer()):
        return int(part)
    return part
