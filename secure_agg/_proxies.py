"""Chooses the HTTP proxy that a member dials through, and names its failures."""

import ipaddress
import os
import re
import urllib.parse
import urllib.request
from dataclasses import dataclass, field

from secure_agg._addresses import Address
from secure_agg_crypto.errors import InputError, ProtocolError

_REFUSALS = {
    "403": "it does not allow this host or port; ask its operator, or list the server in NO_PROXY",
    "407": "it wants a valid user name and password, as in http://USER:PASSWORD@HOST:PORT",
}


@dataclass(frozen=True)
class Proxy:
    place: str
    url: str = field(repr=False)
    """It may hold a password."""

    def answered(self, status: str) -> str:
        """Words for a tunnel that the proxy did not open. Raises if redialling cannot help."""
        cause = f"the proxy at {self.place} answered {status}"
        if status in _REFUSALS:
            raise ProtocolError(f"{cause}: {_REFUSALS[status]}")
        return cause


def choose_proxy(server: Address, *, grpc: bool = False) -> Proxy | None:
    """With `grpc`, gRPC's own two variables come first."""
    url = _setting(*["grpc"] * grpc, "https", otherwise=os.environ.get("http_proxy", ""))
    if not url or server.is_loopback or _is_exempt(server, _setting(*["no_grpc"] * grpc, "no")):
        return None
    try:
        return _read(url if "://" in url else f"http://{url}")
    except ValueError:
        raise InputError(
            f"the proxy in {'grpc_proxy, ' * grpc}HTTPS_PROXY or http_proxy must have the form "
            "http://[USER:PASSWORD@]HOST:PORT, with no @ in the user name or password; or list "
            "the server in NO_PROXY"
        ) from None


def _setting(*prefixes: str, otherwise: str = "") -> str:
    """The first `PREFIX_proxy` that is set. As in gRPC, an empty one in lower case counts."""
    found = urllib.request.getproxies_environment()
    for prefix in prefixes:
        if prefix in found or f"{prefix}_proxy" in os.environ:
            return found.get(prefix, "")
    return otherwise


def _is_exempt(server: Address, listed: str) -> bool:
    """A name is never resolved, so only a server that is given by address can be in a range."""
    for entry in listed.split(","):
        try:
            network = ipaddress.ip_network(re.sub(r"[\[\]\s]", "", entry), strict=False)
            if ipaddress.ip_address(server.host.strip("[]")) in network:
                return True
        except ValueError:
            continue
    by_name = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return bool(by_name(str(server), {"no": listed}))


def _read(url: str) -> Proxy:
    """gRPC would log a URL that it cannot read, and then go round the proxy."""
    parts = urllib.parse.urlsplit(url)
    login, at, place = parts.netloc.rpartition("@")
    login = urllib.parse.unquote(login)
    if parts.scheme != "http" or "@" in login + parts.path + parts.query + parts.fragment:
        raise ValueError
    if not re.fullmatch(r"[\w.:-]+", parts.hostname or "", re.ASCII) or parts.port == 0:
        raise ValueError
    return Proxy(place, f"http://{urllib.parse.quote(login, safe=':')}{at}{place}")
