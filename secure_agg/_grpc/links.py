"""Encrypts a link and authenticates both its ends, from the roster alone.

The server signs a throwaway TLS key with its identity, and a member trusts that identity and no
other. Inside that channel the member signs a challenge, so a stranger can be told of its refusal.
"""

import datetime
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from secure_agg._grpc.network_pb2 import Hello
from secure_agg._grpc.packets import MAX_HEADER_BYTES
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.identities import Identity, PublicIdentity, fingerprint
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.primitives.derivation import Label, encode
from secure_agg_crypto.rounds.revisions import REVISION

SERVICE, METHOD = "secure_agg.network.v1.Rounds", "Link"
_HOST, _ISSUER = "secure-agg-server", "secure-agg identity"
_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_HEADER_BYTES),
    # A fixed window bounds what gRPC buffers for each link.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2**22),
    # A peer that vanishes without closing its socket is noticed within a minute.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 40_000),
    ("grpc.http2.ping_timeout_ms", 40_000),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_OPTIONS,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
MEMBER_OPTIONS = [
    *_OPTIONS,
    ("grpc.ssl_target_name_override", _HOST),
    ("grpc.use_local_subchannel_pool", 1),
]


def server_credentials(identity: Identity) -> grpc.ServerCredentials:
    signer = ed25519.Ed25519PrivateKey.from_private_bytes(identity.signing_key.reveal())
    key = ec.generate_private_key(ec.SECP256R1())  # gRPC does not shake hands with Ed25519.
    name = x509.SubjectAlternativeName([x509.DNSName(_HOST)])
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return grpc.ssl_server_credentials([(pem, _certificate(_HOST, key.public_key(), name, signer))])


def member_credentials(server: PublicIdentity) -> grpc.ChannelCredentials:
    # A trust anchor is trusted for its key, so its own signature may come from any key.
    pinned = ed25519.Ed25519PublicKey.from_public_bytes(server.verify_key.raw)
    authority, signer = x509.BasicConstraints(True, 0), ed25519.Ed25519PrivateKey.generate()
    return grpc.ssl_channel_credentials(_certificate(_ISSUER, pinned, authority, signer))


def hello(identity: Identity, roster: Roster, challenge: bytes) -> Hello:
    signature = identity.signing_key.sign(_login(roster, challenge, roster.digest))
    key = identity.public.verify_key.raw
    return Hello(verify_key=key, roster=roster.digest, signature=signature, revision=REVISION)


def admit(greeting: Hello, roster: Roster, challenge: bytes) -> int:
    """Returns the party that has proved who it is."""
    party = roster.by_verify_key.get(greeting.verify_key, SERVER)
    if party == SERVER:
        raise ProtocolError("the key is not a member's in the server's roster")
    member = roster.members[party]
    if not member.verify_key.verifies(
        _login(roster, challenge, greeting.roster), greeting.signature
    ):
        raise ProtocolError("the login's signature is wrong")
    if greeting.roster != roster.digest:
        raise ProtocolError(
            f"the rosters differ: the server's has the fingerprint {roster.fingerprint}, and "
            f"that of {member.name} has {fingerprint(greeting.roster)}"
        )
    return party


def _login(roster: Roster, challenge: bytes, claimed_roster: bytes) -> bytes:
    # The server's key is signed too, so that no other server can pass the login on.
    return encode(Label.LOGIN, roster.server.verify_key.raw, challenge, claimed_roster)


def _certificate(
    subject: str, key: Any, extension: x509.ExtensionType, signer: ed25519.Ed25519PrivateKey
) -> bytes:
    issuer_name, subject_name = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, n)]) for n in (_ISSUER, subject)
    )
    always = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)  # The roster revokes.
    builder = x509.CertificateBuilder(
        issuer_name, subject_name, key, x509.random_serial_number(), *always
    )
    certificate = builder.add_extension(extension, critical=True).sign(signer, None)
    return certificate.public_bytes(serialization.Encoding.PEM)
