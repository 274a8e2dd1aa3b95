"""The test suite for a protocol. See `docs/protocol-plugins.md`."""

from secure_agg._checking import abilities, dropouts, proofs, server_view, strays, sums
from secure_agg._checking.run import Violation
from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.protocols.interface import Protocol, resolve

__all__ = ["check_protocol"]

_PROPERTIES = {
    "exact sums": sums.check,
    "dropouts": dropouts.check,
    "every message in every state": strays.check,
    "uniform view": server_view.check,
    "declared abilities": abilities.check,
    "proved inputs": proofs.check,
}
_USUAL_CLIENTS = 6


def check_protocol(protocol: Protocol | str, *, clients: int | None = None) -> None:
    """Runs a protocol's roles in memory, honestly and not. Passing is no proof of security.

    >>> from secure_agg.testing import check_protocol
    >>> check_protocol(sa.TwoServer(), clients=3)

    Args:
        protocol: A protocol, or its name.
        clients: The size of the cohort, at least 3. By default 6, or `min_clients + 2` if more.

    Raises:
        AssertionError: Its message starts with the property that fails: "exact sums", "dropouts",
            "every message in every state", "uniform view", "declared abilities" or "proved inputs".
        InputError: The protocol's settings do not suit this many clients.

    The properties are:

    - Exact sums. For moduli from 2 to 2**128, odd ones too, the sum equals Python's. A stage is
      named "upload", and payloads fit `max_payload`.
    - Dropouts. At each stage each client leaves, then each number of clients, and the aggregator;
      pairs leave at two stages. That must give the exact sum of at least `min_clients`, or
      `TooFewClientsError` or `ProtocolError`. So a protocol that allows none can pass.
    - Every message in every state. The server, the last client asked and the aggregator get
      messages that are early, replayed, another party's, another run's or cut short. The outcomes
      are as for dropouts, and no client uploads twice with different bytes. The server may accept
      another's whole upload, since a client can upload any vector.
    - Uniform view. No reply holds an input's bytes, and no upload repeats. With
      `uploads_masked_vector`, uploads and their differences look uniform. The statistics fail a
      sound protocol of 6 clients with a chance below 1e-13, and miss a bias under about 4
      percentage points.
    - Declared abilities. Just `clients_needed` clients give a sum, `speaks_once` is true to the
      run, and `floor_enforcer` is a party that it has.
    - Proved inputs. With `proves_inputs`, a client past its bound or total uploads and is dropped,
      and the others' sum is exact. The other checks then keep to 64 bits and to sums that do not
      wrap.
    """
    protocol = resolve(protocol)
    if clients is None:
        clients = max(_USUAL_CLIENTS, protocol.min_clients + 2)
    clients = check_integer("clients", clients, least=3)
    try:
        settled = protocol.settle(clients)
    except InputError as error:
        raise InputError(f"cannot check with clients={clients}: {error}") from None
    for name, check in _PROPERTIES.items():
        try:
            check(settled, clients)
        except Violation as violation:
            raise AssertionError(f"{name}: {violation}") from violation.__cause__
