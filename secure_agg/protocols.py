"""What another package needs to add a protocol. See `docs/protocol-plugins.md`."""

from secure_agg_crypto.context import Context
from secure_agg_crypto.key_store import Keyring
from secure_agg_crypto.masks import apply_masks
from secure_agg_crypto.packing import pack, unpack
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.protocol import Floors, Ledger, Protocol
from secure_agg_crypto.rings import zeros
from secure_agg_crypto.roles import Responder, ServerRole
from secure_agg_crypto.wire import Message

__all__ = [
    "AGGREGATOR",
    "Context",
    "Floors",
    "Keyring",
    "Ledger",
    "Message",
    "Protocol",
    "Responder",
    "ServerRole",
    "apply_masks",
    "pack",
    "unpack",
    "zeros",
]
