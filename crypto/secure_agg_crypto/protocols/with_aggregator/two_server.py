"""Two servers: one gets the masked input, the other the seed of the mask."""

import dataclasses
from typing import Any, ClassVar

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.primitives import boxes
from secure_agg_crypto.primitives.derivation import Label, derive
from secure_agg_crypto.primitives.randomness import Random
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import added_settings
from secure_agg_crypto.protocols.with_aggregator.protocol import AggregatedProtocol
from secure_agg_crypto.protocols.with_aggregator.sharing import Sharing
from secure_agg_crypto.vectors import packing, rings
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Vector
from secure_agg_crypto.vectors.uploads import Upload

_SEED_BYTES = 32


@dataclasses.dataclass(frozen=True)
class TwoServer(AggregatedProtocol):
    """Clients speak once and any number may drop. The server and aggregator must not collude.

    >>> gone = dict.fromkeys(range(7), "before_upload")
    >>> sa.secure_sum([1] * 10, protocol=sa.TwoServer(), dropouts=gone).value.item()
    3

    Args:
        min_clients: The fewest inputs that a released sum may hold.

    Raises:
        InputError: `min_clients` is below 2.
    """

    name: ClassVar[str] = "two-server"
    speaks_once: ClassVar[bool] = True
    allows_replacement: ClassVar[bool] = True
    min_clients: int = 3

    @property
    def settings(self) -> dict[str, Any]:
        return {"min_clients": self.min_clients} | added_settings(self, TwoServer)

    def max_payload(self, context: Context) -> int:
        return packing.packed_size(context.layout) + boxes.OVERHEAD + _SEED_BYTES

    def _sharing(self, context: Context, keys: Keyring, public_key: bytes | None) -> Sharing:
        if public_key:
            raise ProtocolError("the two-server protocol takes no public key")
        return _SeedSharing(context, keys.random)


class _SeedSharing(Sharing):
    def __init__(self, context: Context, random: Random) -> None:
        super().__init__(context, b"", random)
        self.open_size = packing.packed_size(self.layout)
        self.secret_size = _SEED_BYTES
        self._masks: list[bytes] = []

    def split(self, client: int, vector: Vector) -> tuple[Upload, bytes]:
        seed = self.random(_SEED_BYTES)
        return Upload(self.layout, vector, [self._mask(client, seed)]), seed

    def absorb(self, client: int, secret: bytes, note: bytes) -> None:
        self._masks.append(self._mask(client, secret))

    def combined(self) -> Buffer:
        total = rings.empty(self.layout)
        for lanes in total:
            lanes.fill(0)
        return Upload(self.layout, total, self._masks).whole()

    def recover(self, combined: Buffer) -> Vector:
        packing.check(self.layout, combined)
        packing.accumulate(self.layout, self.open_sum, combined, subtract=True)
        return self.open_sum

    def _mask(self, client: int, seed: bytes) -> bytes:
        return derive(seed, Label.SERVER_MASK, self.box_context, client)
