"""A client of rounds between machines."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from secure_agg._grpc.client_loop import ClientLoop, Outcome
from secure_agg._grpc.member import Member
from secure_agg._grpc.threads import in_thread
from secure_agg._parties.approved_computations import ApprovedComputations
from secure_agg._parties.consent import MemberConsent
from secure_agg_crypto.checks import check_flag, check_integer
from secure_agg_crypto.errors import InputError, PrivateRefusalError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.rounds.arrays import CallbackWork
from secure_agg_crypto.rounds.client import Accept
from secure_agg_crypto.rounds.policy import DEFAULT_BOUND_SETS, BoundSets, Policy
from secure_agg_crypto.rounds.steps import Workload


class Client(Member):
    """Dials the server and takes part in its rounds, on one connection.

    A failed check of the server, or an input that does not fit, raises and closes the client.
    Missing a deadline does neither, nor does a server that restarts: the client is in the next
    round again. With `stay`, nor does an opening that it refuses, which gives no outcome.
    """

    _placement = "clients"

    def __init__(
        self,
        roster: StrPath,
        key: StrPath,
        connect: str,
        *,
        policy: Policy | None = None,
        allow_repeats: bool = False,
        state: StrPath | None = None,
        timeout: float | None = None,
        passphrase: str | None = None,
        max_bound_sets: int = DEFAULT_BOUND_SETS,
        stay: bool = False,
        max_skips: int = 0,
    ) -> None:
        """The other arguments are those of `Aggregator`.

        Args:
            policy: What this client answers. Warning: without one the server chooses what is
                summed, and can learn more than the sum.
            allow_repeats: Upload again under a round's name. Warning: two sums over different
                members reveal their difference.
            max_bound_sets: How many different sets of bounds the server may test values against.
            max_skips: How many rounds, in this client's life, it sits out because its callback
                raised or its input did not fit. The next such failure raises. The server is not
                told the cause, but it sees each refusal: that tells it one fact about the input,
                such as that a value lies outside the bounds it chose, or that the callback fails
                on its broadcast. A failed check of the server is never skipped.
        """
        super().__init__(
            roster, key, connect, state=state, timeout=timeout, passphrase=passphrase, stay=stay
        )
        self._consent = MemberConsent(
            Policy() if policy is None else policy,
            self._credentials.input_key,
            allow_repeats=check_flag("allow_repeats", allow_repeats),
            budget=BoundSets(max_bound_sets),
        )
        max_skips = check_integer("max_skips", max_skips, least=0, most=2**63)
        self._loop = ClientLoop(self._credentials, self._consent, max_skips, stay=bool(stay))

    def run(self, callback: Callable[[Any], Any], *, rounds: int | None = None) -> list[Outcome]:
        """Answers the server's sums and means, for so many rounds or until the server closes.

        `callback` gets the round's broadcast or None, and returns a value or a `Weighted`. If it
        returns None, the client sits that round out.

        If the server fails or is lost, and the client does not stay, this raises a `ProtocolError`
        whose `outcomes` are those so far.
        """
        if not callable(callback):
            raise InputError("run takes a function from the broadcast to this client's value")
        return self._take_part(functools.partial(CallbackWork, _private(callback)), rounds)

    def run_computations(
        self,
        data: Any,
        approved: Iterable[str] | str,
        *,
        rounds: int | None = None,
        allow_disclosure: bool = False,
        allow_unsafe_ops: bool = False,
    ) -> list[Outcome]:
        """Answers `Server.run`, for so many rounds or until the server closes.

        Args:
            data: This client's value for the client-placed parameter, or a tuple if there are
                several, or a function that loads it for each round, or returns None to sit it out.
            approved: The digests of the computations that may run.
            rounds: The most rounds to take part in.
            allow_disclosure: Warning: lets a computation send this client's values in the clear,
                as plain aggregates, select keys, shapes or client-placed results. With select,
                a lying server can also give each client a model of its own.
            allow_unsafe_ops: Warning: lets graphs read and write this machine's files.
        """
        if self._consent.policy.skip_unchanged:
            raise InputError("skip_unchanged is for sums and means, and not for computations")
        switches = allow_disclosure, allow_unsafe_ops
        return self._take_part(
            ApprovedComputations(self._credentials.name, data, approved, *switches), rounds
        )

    async def run_async(self, callback: Callable[[Any], Any], **options: Any) -> list[Outcome]:
        """`run` for asyncio, with a plain or an async callback. Cancelling it closes the client."""
        loop = asyncio.get_running_loop()
        awaited: list[Any] = []

        def call(broadcast: Any) -> Any:
            value = callback(broadcast)
            if not inspect.iscoroutine(value):
                return value
            awaited[:] = [asyncio.run_coroutine_threadsafe(value, loop)]
            return awaited[0].result()

        def stop() -> None:
            self.close()
            for future in awaited:
                future.cancel()

        return await in_thread(functools.partial(self.run, call, **options), stop)

    async def run_computations_async(
        self, data: Any, approved: Iterable[str] | str, **options: Any
    ) -> list[Outcome]:
        work = functools.partial(self.run_computations, data, approved, **options)
        return await in_thread(work, self.close)

    def _take_part(self, accept: Accept[Workload], rounds: int | None) -> list[Outcome]:
        rounds = None if rounds is None else check_integer("rounds", rounds, least=1, most=2**63)
        with self._session() as record:
            return self._loop.run(self._dialer, record, accept, rounds)


def _private(callback: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A callback's own `ProtocolError` is no complaint about this server, and is not sent to it."""

    def call(broadcast: Any) -> Any:
        try:
            return callback(broadcast)
        except ProtocolError as error:
            raise PrivateRefusalError(*error.parts) from error

    return call
