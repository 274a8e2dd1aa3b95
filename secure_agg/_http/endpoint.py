"""One exchange with a collection's server, and words for what can go wrong on the way."""

import base64
import contextlib
import http.client
import re
import ssl
import urllib.parse
from collections.abc import Callable, Iterator

from secure_agg._addresses import parse_address
from secure_agg._http import routes
from secure_agg._proxies import choose_proxy
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.rounds import buffers
from secure_agg_crypto.rounds.sealed import PRELUDE_BYTES
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer

Progress = Callable[[int, int], object]
SizeOf = Callable[[bytes], int]
"""Authenticates an answer's prelude, and gives the answer's size."""

_PORTS = {"http": 80, "https": 443}
_PASSING = {408, 425, 429, 500, 502, 503, 504}
_BLOCK_BYTES = 2**16
_REASON_BYTES = 2**12
_WORK_BYTES_A_SECOND = 2**20
"""A server is silent while it stores or adds up what it was sent, for longer if that is large."""


class NotYetError(Exception):
    """Another attempt may succeed."""


class Endpoint:
    def __init__(self, url: str) -> None:
        try:
            parts = urllib.parse.urlsplit(url.strip())
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            if "@" in parts.netloc or parts.query or port == 0:
                raise ValueError
            port = port or _PORTS[parts.scheme]
            self._address = parse_address(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
            self._prefix = urllib.parse.quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
            self._tls = {"http": False, "https": True}[parts.scheme]
        except (ValueError, KeyError):  # The URL is not shown, as it may hold a password.
            raise InputError(
                "expected a URL of the form https://HOST[:PORT][/PATH], or the same with http, "
                "with no user name and no query"
            ) from None
        self.url = f"{parts.scheme}://{quoted(parts.netloc)}{self._prefix}"
        self._proxy = choose_proxy(self._address)

    def post(
        self,
        route: str,
        data: Buffer,
        size_of: SizeOf | None,
        patience: float,
        progress: Progress | None,
    ) -> Buffer | None:
        """Returns the sealed answer, if there is one. `patience` is the longest silence."""
        with contextlib.closing(self._connection(patience)) as connection:
            try:
                connection.connect()
                self._send(connection, route, data, progress)
                connection.sock.settimeout(patience + len(data) // _WORK_BYTES_A_SECOND)
                with connection.getresponse() as response:
                    return self._read(response, size_of, len(data))
            except (OSError, http.client.HTTPException) as error:
                raise NotYetError(self._explain(error)) from None

    def _connection(self, patience: float) -> http.client.HTTPConnection:
        place = str(self._address) if self._proxy is None else self._proxy.place
        if self._tls:
            place += "" if re.search(r":\d+$", place) else ":80"
            context = ssl.create_default_context()
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                place, timeout=patience, context=context
            )
        else:
            connection = http.client.HTTPConnection(place, timeout=patience)
        if self._proxy:
            login = urllib.parse.urlsplit(self._proxy.url).netloc.rpartition("@")[0]
            token = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
            headers = {"Proxy-Authorization": f"Basic {token}"} if login else {}
            connection.set_tunnel(
                str(self._address), headers=headers | {"Host": str(self._address)}
            )
        return connection

    def _send(
        self,
        connection: http.client.HTTPConnection,
        route: str,
        data: Buffer,
        progress: Progress | None,
    ) -> None:
        connection.putrequest("POST", self._prefix + route)
        connection.putheader("Content-Type", routes.SEALED)
        connection.putheader("Content-Length", str(len(data)))
        connection.putheader("User-Agent", "secure-agg")
        connection.endheaders()
        for start in range(0, len(data), _BLOCK_BYTES):
            try:
                connection.send(data[start : start + _BLOCK_BYTES])
            except (ConnectionError, ssl.SSLError):
                return  # An early refusal may be waiting to be read.
            if progress:
                progress(min(start + _BLOCK_BYTES, len(data)), len(data))

    def _read(
        self, response: http.client.HTTPResponse, size_of: SizeOf | None, sent: int
    ) -> Buffer | None:
        if response.getheader(routes.MARK) is None:
            raise self._foreign(response, sent)
        if response.status == 204:
            return None
        if response.status == 200 and size_of:
            head = _exactly(response, PRELUDE_BYTES)
            size = size_of(head)
            scratch.check_room(3 * size, "the server's answer")  # Sealed, open, and as tensors.
            return buffers.gathered("receiving", _pieces(response, head, size), size)
        reason = quoted(response.read(_REASON_BYTES).decode(errors="replace"))
        if response.status == 202 or response.status in _PASSING:
            raise NotYetError(reason)
        raise ProtocolError(f"the server at {self.url} says: {reason}")

    def _foreign(self, response: http.client.HTTPResponse, sent: int) -> Exception:
        status = f"{response.status} {quoted(response.reason)}".strip()
        if response.status in _PASSING:
            return NotYetError(f"a proxy or the server answered {status}")
        if response.status == 413:
            return ProtocolError(
                f"a proxy in front of {self.url} refuses a body of {sent:,} bytes ({status}); its "
                "operator must raise the limit, which in nginx is client_max_body_size"
            )
        if location := response.getheader("Location"):
            return ProtocolError(
                f"{self.url} redirects to {quoted(location)} ({status}), which is not followed; "
                "give the collection's own URL"
            )
        is_page = response.headers.get_content_type() == "text/html"
        return ProtocolError(
            f"{self.url} answered {status}{' with a web page' * is_page}, not as a collection of "
            "secure-agg; check the URL's path, and whether a proxy or a login page is in the way"
        )

    def _explain(self, error: Exception) -> str:
        """Raises if another attempt cannot help."""
        if isinstance(error, ssl.SSLCertVerificationError):
            raise ProtocolError(
                f"the certificate of {self.url} is not trusted: {quoted(error.verify_message)}; "
                "SSL_CERT_FILE can name your own authority's"
            ) from None
        if isinstance(error, ssl.SSLError) and error.reason in (
            "WRONG_VERSION_NUMBER",
            "RECORD_LAYER_FAILURE",
        ):
            raise ProtocolError(f"{self.url} does not speak TLS; try http://") from None
        if self._proxy and (answer := re.match(r"Tunnel connection failed: (\d+)", str(error))):
            return self._proxy.answered(answer[1])
        cause = quoted(getattr(error, "strerror", None) or str(error))
        return f"{cause}, through the proxy at {self._proxy.place}" if self._proxy else cause


def _pieces(response: http.client.HTTPResponse, head: bytes, size: int) -> Iterator[bytes]:
    yield head
    for start in range(len(head), size, buffers.PIECE_BYTES):
        yield _exactly(response, min(buffers.PIECE_BYTES, size - start))


def _exactly(response: http.client.HTTPResponse, size: int) -> bytes:
    if len(data := response.read(size)) < size:
        raise NotYetError("the answer was cut short")
    return data
