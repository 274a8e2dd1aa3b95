"""Secure aggregation for federated computations and plain arrays."""

from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError, TooFewClientsError

__all__ = ["InputError", "ProtocolError", "SecureAggError", "TooFewClientsError"]
