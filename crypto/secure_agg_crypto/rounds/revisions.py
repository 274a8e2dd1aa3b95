"""What a round needs of its parties' releases, and how one that is too old is named.

A link tells the server each member's revision. Other transports do not, so the announcement carries
the needs as well. It also shows a member that its server is recent enough.
"""

import math
from collections.abc import Mapping
from typing import Any

from secure_agg_crypto.checks import quoted
from secure_agg_crypto.encoding.codec import Encoding
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.privacy.accounting import (
    Privacy,
    colluding_clients,
    honest_clients,
    least_survivors,
)
from secure_agg_crypto.terms.schemes import Schemes
from secure_agg_crypto.terms.sensitivities import is_by_tensor

RELEASE_0_2 = 1
REVISION = 2
"""Rises whenever members learn something that a server may ask of them. Release 0.1 is 0."""
Needs = Mapping[str, int]
"""From the words for something that a round uses, to the first revision that knows it."""


def needs_of_noise(privacy: Privacy | None, clients: int) -> dict[str, int]:
    if privacy is None:
        return {}
    if privacy.sampling_rate:
        return {"sampled records": 2}
    if is_by_tensor(privacy):
        return {"a sensitivity for each tensor": 2}
    # Release 0.2 rounded a share of the cohort down to nobody, and so added less noise.
    before = least_survivors(privacy, clients) - colluding_clients(privacy.max_corrupt, clients)
    same = honest_clients(privacy, clients) == before
    return {} if same else {"noise that holds against a member": 2}


def needs_of_schemes(schemes: Schemes) -> dict[str, int]:
    """`exclude` needs nothing: an older member is told of the other tensors alone. It takes part if
    its value holds just those, and otherwise sends nothing."""
    needs = {"float_bound beside l2_bound": 2} if schemes.has_floats_outside_norm else {}
    return needs | ({"max_total": 2} if schemes.totals else {})


def needs_of_width(encoding: Encoding) -> dict[str, int]:
    """Release 0.2 added up draws from a table, and refused to take more than 2**32."""
    values = sum(segment.length for segment in encoding.layout)
    widest = max((x.variance for x in encoding.noises if not x.sampling_rate), default=0)
    draws = math.ceil(widest / 4096**2)
    return {"noise of this width": 2} if draws > 1 and draws * values > 2**32 else {}


def needs_of_protocol(name: str) -> dict[str, int]:
    """This need is not announced: an older member stops at the protocol's name, before any need."""
    return {f"the {name} protocol": 2} if name in ("all-or-nothing", "prio3") else {}


def unmet(needs: Needs, revision: int) -> str:
    """What a party of this revision is too old for, if anything."""
    return ", ".join(words for words, least in needs.items() if least > revision)


def with_needs(announced: dict[str, Any], needs: Needs) -> dict[str, Any]:
    """Adds the needs that are past release 0.2, which refuses them as `options` unknown to it."""
    newer = {words: least for words, least in needs.items() if least > RELEASE_0_2}
    if not newer:
        return announced
    if arrays := announced["arrays"]:
        arrays = arrays | {"options": arrays["options"] | _as_options(newer)}
    return announced | {"arrays": arrays, "needs": newer}


def take_needs(announced: dict[str, Any]) -> int:
    """Undoes `with_needs` in place, and returns the revision that the server has shown."""
    needs = announced.pop("needs", {})
    if lacking := unmet(needs, REVISION):
        raise ProtocolError(f"this member is too old for {quoted(lacking)}; upgrade it")
    if announced["arrays"]:
        for option in _as_options(needs):
            announced["arrays"]["options"].pop(option, None)
    return int(max([RELEASE_0_2, *needs.values()]))


def _as_options(needs: Needs) -> dict[str, bool]:
    return {f"{words} (revision {least})": True for words, least in needs.items()}
