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
