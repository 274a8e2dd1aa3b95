"""A member's visits to a collection's server. Each is safe to repeat.

`timeout` is how long attempts go on. It does not cut off a transfer that is moving.
"""

import logging
import math
import random
import time

from secure_agg._http import routes
from secure_agg._http.endpoint import Endpoint, NotYetError, Progress, SizeOf
from secure_agg._parties.collected import sharing
from secure_agg._parties.collected.agreement import Agreement
from secure_agg._parties.collected.sharing import SharedResult
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.rounds.sealed import Kind
from secure_agg_crypto.vectors.packing import Buffer

log = logging.getLogger("secure_agg")

SENDING_SECONDS = 300.0
_SILENT_SECONDS = 300.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 15.0


def send_submission(
    url: str,
    data: Buffer,
    agreement: Agreement,
    *,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> bytes:
    """Returns the receipt. `progress(sent, total)` starts again with each attempt."""
    limit = SENDING_SECONDS if timeout is None else timeout
    answer = _post(url, routes.SUBMISSION, data, _size_of(Kind.RECEIPT, agreement), limit, progress)
    return sharing.open_receipt(agreement, answer or b"")


def fetch_request(url: str, agreement: Agreement, *, timeout: float | None = None) -> Buffer | None:
    """Waits for the close. None once nothing is needed of the aggregator."""
    question = sharing.question(agreement)
    return _post(url, routes.REQUEST, question, _size_of(Kind.REQUEST, agreement), timeout)


def send_release(url: str, data: Buffer, *, timeout: float | None = None) -> None:
    _post(url, routes.RELEASE, data, None, SENDING_SECONDS if timeout is None else timeout)


def fetch_result(url: str, agreement: Agreement, *, timeout: float | None = None) -> SharedResult:
    """Waits for the result, and checks the server's signature on it."""
    question = sharing.question(agreement)
    answer = _post(url, routes.RESULT, question, _size_of(Kind.RESULT, agreement), timeout)
    return sharing.open_result(agreement, answer or b"")


def _size_of(kind: Kind, agreement: Agreement) -> SizeOf:
    return lambda head: agreement.sealer.prelude(kind, head, [SERVER]).size


def _post(
    url: str,
    route: str,
    data: Buffer,
    size_of: SizeOf | None,
    timeout: float | None,
    progress: Progress | None = None,
) -> Buffer | None:
    endpoint, pause, said = Endpoint(url), _FIRST_PAUSE, None
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while True:
        patience = min(max(deadline - time.monotonic(), 1), _SILENT_SECONDS)
        try:
            return endpoint.post(route, data, size_of, patience, progress)
        except NotYetError as error:
            cause = str(error)
        if (left := deadline - time.monotonic()) <= 0:
            raise ProtocolError(f"gave up on {endpoint.url} after {timeout:g} s: {cause}")
        if cause != said:
            log.info("waiting for %s: %s", endpoint.url, said := cause)
        time.sleep(min(pause * random.uniform(0.5, 1), left))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
