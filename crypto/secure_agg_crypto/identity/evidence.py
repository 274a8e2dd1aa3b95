"""Statements that a server signs: a receipt for a submission, and what a result is.

Each is JSON that a person can read. The signature covers every other field, written with sorted
keys, no spaces and only ASCII.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal, Self

from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.identities import Identity, PublicIdentity
from secure_agg_crypto.primitives.derivation import Label, encode

VERSION = 1
MAX_BYTES = 2**27
EvidenceKind = Literal["receipt", "result"]
_FORMATS: dict[str, EvidenceKind] = {"secure-agg-receipt": "receipt", "secure-agg-result": "result"}
_COMMON = {"name": str, "terms": str, "roster": str, "time": str}
_FIELDS: dict[str, dict[str, type]] = {
    "receipt": {**_COMMON, "member": str, "counter": int, "submission": str},
    "result": {**_COMMON, "protocol": str, "contributors": dict, "absent": list, "result": str},
}


@dataclass(frozen=True)
class Evidence:
    """A statement whose signature is right for `signer`. The reader must know that key."""

    kind: EvidenceKind
    fields: dict[str, Any]
    signer: PublicIdentity
    text: bytes

    @classmethod
    def signed(
        cls, kind: EvidenceKind, fields: dict[str, Any], server: Identity, name: str
    ) -> Self:
        """The same arguments give the same bytes. `name` is the server's in the roster."""
        stated = {"format": f"secure-agg-{kind}", "version": VERSION, **fields}
        stated |= {"server": name, "server_key": server.public.key_text}
        stated["signature"] = server.signing_key.sign(_signed_bytes(stated)).hex()
        return cls.read(f"{json.dumps(stated, indent=1)}\n".encode())

    @classmethod
    def read(cls, text: bytes, server: PublicIdentity | None = None) -> Self:
        """Checks the signature, and that it is this server's. Raises `ProtocolError`."""
        with reading("the receipt or signed result"):
            if len(text) > MAX_BYTES:
                raise InputError(f"it is over the limit of {MAX_BYTES} bytes")
            stated = json.loads(text, object_pairs_hook=_each_once)
            kind = _FORMATS[stated["format"]]
            if stated["version"] != VERSION:
                raise InputError("it is of a newer format; upgrade secure-agg")
            signature = bytes.fromhex(stated.pop("signature"))
            signer = PublicIdentity.parse(stated["server"], stated["server_key"])
            if not signer.verify_key.verifies(_signed_bytes(stated), signature):
                raise InputError("its signature is wrong, so it has been changed")
            if not all(isinstance(stated[name], x) for name, x in _FIELDS[kind].items()):
                raise ValueError("a field is of the wrong type")
        if server is not None and signer.verify_key != server.verify_key:
            raise ProtocolError(f"the {kind} is not signed by the roster's server")
        return cls(kind, stated, signer, text)


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The signature would cover only the last of two, and a person would read the first."""
    if len(fields := dict(pairs)) != len(pairs):
        raise InputError("a field comes twice, so it has been changed")
    return fields


def _signed_bytes(stated: dict[str, Any]) -> bytes:
    return encode(Label.EVIDENCE, json.dumps(stated, sort_keys=True, separators=(",", ":")))
