"""The HTTP proxy of a gRPC link, and its part in the link's failures."""

import re

from secure_agg import _proxies
from secure_agg._addresses import Address


class Proxy(_proxies.Proxy):
    def explain(self, details: str) -> str:
        """The proxy's part in a failure that gRPC describes. Raises if redialling cannot help."""
        if answer := re.search(r"proxy returned response code (\d+)", details):
            return self.answered(answer[1])
        if re.search(r"connect to remote host|resolution failed|errors? resolving", details):
            return f"the proxy at {self.place} cannot be reached"
        return f"the link goes through the proxy at {self.place}"


def proxy_for(server: Address) -> Proxy | None:
    chosen = _proxies.choose_proxy(server, grpc=True)
    return Proxy(chosen.place, chosen.url) if chosen else None
