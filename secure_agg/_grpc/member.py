"""What a client and the aggregator have in common: a key, a roster, a record and a link."""

import contextlib
from collections.abc import Iterator
from typing import Self

from secure_agg._grpc.dialer import Dialer
from secure_agg._parties.credentials import Credentials
from secure_agg._records.record import RoundRecord
from secure_agg._threads import in_thread
from secure_agg_crypto.checks import check_flag, check_positive
from secure_agg_crypto.files import StrPath


class Member:
    """`Client` and `Aggregator` explain the arguments."""

    _placement: str

    def __init__(
        self,
        roster: StrPath,
        key: StrPath,
        connect: str,
        *,
        state: StrPath | None = None,
        timeout: float | None = None,
        passphrase: str | None = None,
        stay: bool = False,
    ) -> None:
        own = self._credentials = Credentials.load(self._placement, roster, key, passphrase)
        timeout = None if timeout is None else check_positive("timeout", timeout)
        stay = check_flag("stay", stay)
        self._dialer = Dialer(own.roster, own.identity, connect, timeout, stay=stay)
        self._state = own.default_state if state is None else state
        with contextlib.closing(RoundRecord(self._state)) as record:
            own.warn_if_forgetful(record)

    def close(self) -> None:
        """Leaves for good. Another thread may call this to end a `run`."""
        self._dialer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.close, self.close)

    @contextlib.contextmanager
    def _session(self) -> Iterator[RoundRecord]:
        """After any failure the member leaves, and so answers nothing more."""
        try:
            with contextlib.closing(RoundRecord(self._state)) as record, self._dialer.running():
                yield record
        except BaseException:
            self.close()
            raise
