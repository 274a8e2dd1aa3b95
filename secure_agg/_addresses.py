"""Reads addresses of the form HOST:PORT."""

import errno
import ipaddress
import re
import socket
from typing import NamedTuple

from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError

_PLAIN_HOST = re.compile(r"\[[0-9a-fA-F:.]+\]|[\w.-]+")
_ANY_HOST = re.compile(r"\[[^/]*\]|[^/:]+")
_PORT = re.compile(r"\d{1,5}")


class Address(NamedTuple):
    """An IPv6 host keeps its brackets."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


def split_address(address: object) -> tuple[str, str]:
    """The text before and after the last colon, unchecked, for an address that Ray judges."""
    try:
        host, _, port = str(address).rpartition(":")
    except ValueError:  # A number too long to write out.
        return "", ""
    return host, port


def parse_address(address: object, *, any_host: bool = False) -> Address:
    """Checks an address. `any_host` leaves the host's spelling to the resolver.

    A party that redials for ever must not pass it, or it would wait on a mistyped host.
    """
    host, port = split_address(address)
    if not ((_ANY_HOST if any_host else _PLAIN_HOST).fullmatch(host) and _PORT.fullmatch(port)):
        raise InputError(f"expected HOST:PORT, such as 127.0.0.1:8000, found {shown(address)}")
    if int(port) > 65535:
        raise InputError(f"expected HOST:PORT, but the port in {shown(address)} is above 65535")
    return Address(host, int(port))


def check_free(address: Address) -> None:
    """gRPC starts if it gets any one of a name's addresses, and a stranger then has the others."""
    hosts = ["127.0.0.1", "::1"] if address.host.lower() == "localhost" else []
    for host in [address.host.strip("[]"), *hosts] if address.port else ():
        try:
            found = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            continue  # Listening will fail, and say so.
        for family, *_, place in found:
            try:
                socket.create_server(place, family=family, dualstack_ipv6=place[0] == "::").close()
            except (OSError, ValueError) as error:
                if getattr(error, "errno", None) == errno.EADDRINUSE:
                    raise InputError(
                        f"cannot listen on {address}: the port is in use on {place[0]}"
                    ) from None
