"""What another package needs to add a protocol. See `docs/protocol-plugins.md`."""

from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Ledger, Protocol
from secure_agg_crypto.protocols.roles import Responder, ServerRole
from secure_agg_crypto.vectors.masks import apply_masks
from secure_agg_crypto.vectors.packing import pack, unpack
from secure_agg_crypto.vectors.rings import zeros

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
