"""A client of rounds between machines."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from secure_agg._grpc.client_loop import ClientLoop, Outcome
from secure_agg._grpc.member import Member
from secure_agg._parties.approved_computations import ApprovedComputations
from secure_agg._parties.client_driver import ClientSetup
from secure_agg._parties.consent import MemberConsent, TermsPreview
from secure_agg._threads import in_thread
from secure_agg_crypto.checks import check_flag, check_integer
from secure_agg_crypto.errors import InputError, PrivateRefusalError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.rounds.arrays import CallbackWork
from secure_agg_crypto.rounds.client import Accept
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.policy import DEFAULT_BOUND_SETS, BoundSets, Policy
from secure_agg_crypto.rounds.steps import Workload


class Client(Member):
    """Dials the server and takes part in its rounds, on one connection.

    A failed check of the server, or an input that does not fit, raises and closes the client.
    Missing a deadline does neither, nor does a server that restarts: the client is in the next
    round again. With `stay`, nor does an opening that it refuses, which gives no outcome.

    Args:
        roster: The roster file. Its floors are this member's own.
        key: This member's key file.
        connect: The server's HOST:PORT.
        policy: What this client answers. Warning: without one the server chooses what is summed,
            and can learn more than the sum.
        allow_repeats: Upload again under a round's name. Warning: two sums over different members
            reveal their difference.
        state: The folder of this member's round record. By default the key file's path with
            `.state` added.
        timeout: Seconds to wait for the server. By default without end for one that is not up yet,
            and 15 for one that was lost.
        passphrase: For a key file that has one.
        max_bound_sets: How many different sets of bounds the server may test values against.
        stay: Wait without end for the next server when one closes, fails or is lost. `timeout`
            then holds only for the first.
        max_skips: How many rounds, in this client's life, it sits out because its callback raised
            or its input did not fit. The next such failure raises. The server is not told the
            cause, but it sees each refusal: that tells it one fact about the input, such as that a
            value lies outside the bounds it chose, or that the callback fails on its broadcast. A
            failed check of the server is never skipped.

    Raises:
        InputError: An argument, a file or the state folder is unfit, or the roster does not list
            the key as a client's.

    Example:
        Each member runs `take_part` on its own machine. Here they are threads.

        >>> from concurrent.futures import ThreadPoolExecutor
        >>> terms = sa.Terms(0, max_input=100)
        >>> def take_part(name, visits, address):
        ...     policy = sa.Policy(terms=[terms])
        ...     with sa.Client("roster.toml", f"{name}.key", address, policy=policy) as client:
        ...         return client.run(lambda _: visits, rounds=1)
        >>> with ThreadPoolExecutor(3) as pool:
        ...     with sa.Server("roster.toml", "hub.key", "127.0.0.1:0") as server:
        ...         names, addresses = ["north", "south", "west"], [server.address] * 3
        ...         runs = pool.map(take_part, names, [3, 4, 5], addresses)
        ...         result = server.aggregate(terms)
        >>> int(result.value), [outcome.included for (outcome,) in runs]
        (12, [True, True, True])

    An `Outcome` has the `round`, whether this client is `included`, the `reason` if not, the
    `contributors`, its own count of `clipped` floats, and any shared `value`, also as `labelled`.
    If the server is killed, the outcome is "not included" even if it had summed, since a client
    cannot know.

    A client that stays records each refused opening, and `rounds` does not count it. A
    computation's privacy cost is checked later, and that refusal closes any client.

    Without a policy, it refuses an input of 100 floats or more if over half would be clipped, or if
    there is no noise and their norm is over twice the `l2_bound`.

    Python 3.12.0 to 3.12.2 start no thread once the main one has ended, so there no party can
    outlive it. The error says so.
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
        super().__init__(
            roster, key, connect, state=state, timeout=timeout, passphrase=passphrase, stay=stay
        )
        self._consent = MemberConsent(
            Policy() if policy is None else policy,
            self._credentials.input_key,
            allow_repeats=check_flag("allow_repeats", allow_repeats),
            bound_sets=BoundSets(max_bound_sets),
        )
        max_skips = check_integer("max_skips", max_skips, least=0, most=2**63)
        own = self._credentials
        setup = ClientSetup(
            own.name,
            own.identity,
            self._consent,
            lambda announced: Cohort.of_roster(own.roster, announced.get("cohort")),
        )
        self._loop = ClientLoop(setup, max_skips, stay=bool(stay))

    def run(self, callback: Callable[[Any], Any], *, rounds: int | None = None) -> list[Outcome]:
        """Answers the server's sums and means, for so many rounds or until the server closes.

        Args:
            callback: Gets the round's broadcast or None, and returns a value or a `Weighted`. If
                it returns None, the client sits that round out.
            rounds: The most rounds to take part in.

        Returns:
            An `Outcome` for each round.

        Raises:
            InputError: The value does not fit the terms.
            ProtocolError: The server failed a check. Or it failed or was lost, and the client does
                not stay: then the error's `outcomes` are those so far.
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

        Returns:
            An `Outcome` for each round.

        Raises:
            InputError: The data does not fit the computation, or the policy has `skip_unchanged`.
            ProtocolError: The computation is not approved, or as in `run`.
        """
        if self._consent.policy.skip_unchanged:
            raise InputError("skip_unchanged is for sums and means, and not for computations")
        switches = allow_disclosure, allow_unsafe_ops
        return self._take_part(
            ApprovedComputations(self._credentials.name, data, approved, *switches), rounds
        )

    async def run_async(self, callback: Callable[[Any], Any], **options: Any) -> list[Outcome]:
        """`run` for asyncio, with the same errors. Cancelling it closes the client.

        Args:
            callback: As in `run`, plain or async.
            **options: The keywords of `run`.

        Returns:
            An `Outcome` for each round.
        """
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
        """`run_computations` for asyncio, with the same errors. Cancelling it closes the client.

        Args:
            data: This client's value, as in `run_computations`.
            approved: The digests of the computations that may run.
            **options: The keywords of `run_computations`.

        Returns:
            An `Outcome` for each round.
        """
        work = functools.partial(self.run_computations, data, approved, **options)
        return await in_thread(work, self.close)

    def _take_part(self, accept: Accept[Workload], rounds: int | None) -> list[Outcome]:
        rounds = None if rounds is None else check_integer("rounds", rounds, least=1, most=2**63)
        with self._session() as record:
            return self._loop.run(self._dialer, record, accept, rounds)


class PreviewingClient(Client):
    """The command line's client, which shows a round's terms before it agrees to them."""

    def run_previewed(self, callback: Callable[[Any], Any], preview: TermsPreview) -> list[Outcome]:
        """`run` for one round. `preview` sees only terms that the policy has let pass."""
        self._consent.preview = preview
        try:
            return self.run(callback, rounds=1)
        finally:
            self._consent.preview = None

    @property
    def last_cohort(self) -> list[str]:
        """The clients that were invited to the round of the latest outcome."""
        return self._loop.last_cohort

    @property
    def state_folder(self) -> StrPath:
        return self._state


def _private(callback: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A callback's own `ProtocolError` is no complaint about this server, and is not sent to it."""

    def call(broadcast: Any) -> Any:
        try:
            return callback(broadcast)
        except ProtocolError as error:
            raise PrivateRefusalError(*error.parts) from error

    return call
