"""Prio3 from draft-irtf-cfrg-vdaf 20 (wire version 18), for use with other implementations.

Every message is the draft's bytes. The caller carries each share over a private, authenticated
link, and refuses a repeated nonce. `protocol="prio3"` does all that for a round.
"""

from secure_agg_crypto.prio3.variants import (
    Prio3Count,
    Prio3Histogram,
    Prio3MultihotCountVec,
    Prio3Sum,
    Prio3SumVec,
)

__all__ = ["Prio3Count", "Prio3Histogram", "Prio3MultihotCountVec", "Prio3Sum", "Prio3SumVec"]
