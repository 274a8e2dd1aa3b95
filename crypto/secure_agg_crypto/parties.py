"""Party numbers, and sets of clients on the wire. Clients count from zero."""

from collections.abc import Iterable

from secure_agg_crypto.errors import Party, ProtocolError

SERVER = -1
AGGREGATOR = -2
MAX_CLIENTS = 2**20
ClientId = int | str
"""A client as callers know it: its index in a simulation, its name between machines."""
_PLACEMENTS = {SERVER: "server", AGGREGATOR: "aggregator"}


def describe(party: int) -> str:
    return str(Party(party))


def placement_of(party: int) -> str:
    return _PLACEMENTS.get(party, "clients")


class ClientSet:
    """A set of clients as a bitmap, which has one encoding and cannot list a client twice."""

    def __init__(self, bitmap: bytes, clients: int) -> None:
        number = int.from_bytes(bitmap, "little")
        if len(bitmap) != (clients + 7) // 8 or number >> clients:
            raise ProtocolError(f"a set of clients does not fit the cohort of {clients}")
        self.bitmap = bitmap
        self._size = number.bit_count()

    @classmethod
    def of(cls, members: Iterable[int], clients: int) -> "ClientSet":
        bitmap = bytearray((clients + 7) // 8)
        for member in members:
            bitmap[member >> 3] |= 1 << (member & 7)
        return cls(bytes(bitmap), clients)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, client: int) -> bool:
        if not 0 <= client < 8 * len(self.bitmap):
            return False
        return bool(self.bitmap[client >> 3] >> (client & 7) & 1)
