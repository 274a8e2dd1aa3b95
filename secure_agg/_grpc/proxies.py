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

    def explain(self, details: str) -> str:
        """The proxy's part in a failure that gRPC describes. Raises if redialling cannot help."""
        if answer := re.search(r"proxy returned response code (\d+)", details):
            cause = f"the proxy at {self.place} answered {answer[1]}"
            if answer[1] in _REFUSALS:
                raise ProtocolError(f"{cause}: {_REFUSALS[answer[1]]}")
            return cause
        if re.search(r"connect to remote host|resolution failed|errors? resolving", details):
            return f"the proxy at {self.place} cannot be reached"
        return f"the link goes through the proxy at {self.place}"


def proxy_for(server: Address) -> Proxy | None:
    url = _setting("grpc", "https", otherwise=os.environ.get("http_proxy", ""))
    if not url or server.is_loopback or _is_exempt(server, _setting("no_grpc", "no")):
        return None
    try:
        return _read(url if "://" in url else f"http://{url}")
    except ValueError:
        raise InputError(
            "the proxy in grpc_proxy, HTTPS_PROXY or http_proxy must have the form "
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
