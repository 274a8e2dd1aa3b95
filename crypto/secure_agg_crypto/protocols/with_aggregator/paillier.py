"""Paillier: clients encrypt for the server, and the aggregator releases only the product."""

import dataclasses
import functools
from typing import Any, ClassVar

from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.primitives import boxes
from secure_agg_crypto.primitives.paillier import (
    MAX_BITS,
    MIN_BITS,
    PaillierPublicKey,
    PaillierSecretKey,
)
from secure_agg_crypto.primitives.randomness import Random, system_random
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import added_settings
from secure_agg_crypto.protocols.with_aggregator.protocol import AggregatedProtocol
from secure_agg_crypto.protocols.with_aggregator.sharing import Sharing
from secure_agg_crypto.protocols.with_aggregator.slots import Slots
from secure_agg_crypto.vectors import threads
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Vector

# A server's key lives as long as its process, so that clients build its table once.
_server_key = functools.cache(PaillierSecretKey.generate)


@dataclasses.dataclass(frozen=True)
class Paillier(AggregatedProtocol):
    """Additively homomorphic encryption. The server and aggregator must not collude.

    >>> sa.secure_sum([1, 2, 3], protocol=sa.Paillier(key_bits=2048)).value.item()
    6

    Args:
        key_bits: The length of the modulus, a multiple of 16 from 2048 to 8192.
        min_clients: The fewest inputs that a released sum may hold.

    Raises:
        InputError: A setting is out of range.
    """

    name: ClassVar[str] = "paillier"
    uploads_masked_vector: ClassVar[bool] = False
    key_bits: int = 3072
    min_clients: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self,
            "key_bits",
            check_integer("key_bits", self.key_bits, least=MIN_BITS, most=MAX_BITS),
        )
        if self.key_bits % 16:
            raise InputError(f"key_bits must be a multiple of 16, found {self.key_bits}")

    @property
    def settings(self) -> dict[str, Any]:
        own = {"key_bits": self.key_bits, "min_clients": self.min_clients}
        return own | added_settings(self, Paillier)

    def max_payload(self, context: Context) -> int:
        slots = Slots(context.layout, context.clients, self.key_bits)
        return slots.count * (self.key_bits // 4) + boxes.OVERHEAD

    def _sharing(self, context: Context, keys: Keyring, public_key: bytes | None) -> Sharing:
        random = keys.random
        if public_key is None:
            if random is system_random:
                secret = _server_key(self.key_bits)
            else:  # A key from any other source must not reach the process's other rounds.
                secret = PaillierSecretKey.generate(self.key_bits, random)
            return _PaillierSharing(context, random, secret.public, secret)
        key = PaillierPublicKey.from_bytes(public_key, self.key_bits)
        return _PaillierSharing(context, random, key)


class _PaillierSharing(Sharing):
    def __init__(
        self,
        context: Context,
        random: Random,
        key: PaillierPublicKey,
        secret: PaillierSecretKey | None = None,
    ) -> None:
        super().__init__(context, key.to_bytes(), random)
        self._key = key
        self._secret = secret
        # Sized for the whole roster, and the aggregator takes one box from each member at most.
        self._slots = Slots(self.layout, context.clients, key.n.bit_length())
        self._product: list[int] = []
        self.open_size = 0
        self.secret_size = self._slots.count * key.ciphertext_bytes

    def split(self, client: int, vector: Vector) -> tuple[Buffer, bytes]:
        return b"", self._key.write(self._encrypt(self._slots.pack(vector)))

    def absorb(self, client: int, secret: bytes, note: bytes) -> None:
        ciphertexts = self._key.read(secret)
        self._product = self._key.add(self._product, ciphertexts) if self._product else ciphertexts

    def combined(self) -> Buffer:
        blinds = self._slots.blinding(self.random)
        encrypted = self._encrypt(list(blinds.values()))
        blinded = self._key.add([self._product[position] for position in blinds], encrypted)
        for position, ciphertext in zip(blinds, blinded, strict=True):
            self._product[position] = ciphertext
        return self._key.write(self._product)

    def recover(self, combined: Buffer) -> Vector:
        if (secret := self._secret) is None:
            raise InputError("only the server holds the key that decrypts")
        if len(combined) != self.secret_size:
            raise ProtocolError(f"expected a product of {self.secret_size} bytes")
        numbers = self._key.read(bytes(combined))

        def decrypt(index: int) -> None:
            (numbers[index],) = secret.decrypt([numbers[index]])

        threads.for_each(decrypt, range(len(numbers)), len(numbers))
        self._slots.unpack(numbers, self.open_sum)
        return self.open_sum

    def _encrypt(self, plaintexts: list[int]) -> list[int]:
        return self._key.encrypt(plaintexts, self.random, threads.all_cores())
