"""The Prio3 reports that prove a context's claims: which variant each is, and its bytes."""

import functools
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.prio3 import variants
from secure_agg_crypto.prio3.vdaf import Vdaf
from secure_agg_crypto.protocols.context import Claim

LEADER, HELPER = 0, 1
MAX_BITS = 2**22
"""Of a client's input. Each takes 16 bytes, so an upload is up to about 64 MiB."""
MAX_REPORTS = 10_000


class Report(NamedTuple):
    claim: Claim
    vdaf: Vdaf[list[int]]

    def sizes(self, holder: int) -> tuple[int, ...]:
        """Of what a client sends an operator: the nonce, the public share and an input share."""
        vdaf = self.vdaf
        return vdaf.NONCE_SIZE, vdaf._public_share_size, vdaf._input_share_size(holder)

    @property
    def note_sizes(self) -> tuple[int, ...]:
        """Of what the leader tells the helper: its verifier share, and the message it expects."""
        return self.vdaf._verifier_share_size, self.vdaf._message_size


def reports_for(claims: Sequence[Claim]) -> list[Report]:
    """Raises `InputError` for claims that cannot be proved. What can only be zero is not sent."""
    claims = [claim for claim in claims if claim.length and claim.largest]
    if (bits := sum(x.length * x.largest.bit_length() for x in claims)) > MAX_BITS:
        raise InputError(
            f"an input has {bits:,} bits, and the limit of the prio3 protocol is {MAX_BITS:,}, as "
            "each takes 16 bytes; sum fewer values in a round, or lower ",
            Option("max_input"),
        )
    if len(claims) > MAX_REPORTS:
        raise InputError(
            f"an input needs {len(claims):,} proofs, and the limit of the prio3 protocol is "
            f"{MAX_REPORTS:,}; give fewer tensors a ",
            *(Option("max_total"), " or a bound of their own"),
        )
    return [Report(x, _variant(x.length, x.largest, x.total)) for x in claims]


def cut(data: bytes, sizes: Sequence[Sequence[int]]) -> Iterator[list[bytes]]:
    """Each report's fields, from data whose length has been checked."""
    stream = io.BytesIO(data)
    return ([stream.read(size) for size in own] for own in sizes)


@functools.lru_cache(maxsize=256)
def _variant(length: int, largest: int, total: int | None) -> Vdaf[list[int]]:
    if total is None or total >= length * largest:
        return variants.Prio3SumVec(shares=2, length=length, max_measurement=largest)
    if largest > 1:
        raise InputError(
            *("the prio3 protocol proves ", Option("max_total"), " only with "),
            *(
                Option("max_input", 1),
                f", and a tensor of {length} values up to {largest} has one;",
            ),
            " name the tensors of zeros and ones that it is for",
        )
    return variants.Prio3MultihotCountVec(shares=2, length=length, max_weight=total)
