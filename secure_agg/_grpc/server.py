"""The server of rounds between machines."""

import contextlib
import dataclasses
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import federated_language as fl

from federating_strategies import compiled
from federating_strategies.staged.plan import Plan
from federating_strategies.staged.server_side import ServerProgram
from secure_agg._grpc.hub import Hub
from secure_agg._grpc.old_releases import warn_of_unchecked_settings
from secure_agg._grpc.sampling import Clients, cohort_or_size, draw_cohort
from secure_agg._grpc.server_loop import RoundOptions, ServerLoop
from secure_agg._parties.computation_rounds import ServerStrategy
from secure_agg._parties.credentials import Credentials
from secure_agg._parties.opened_round import OpenedRound, RoundContent, RoundName, plan_round
from secure_agg._records.server_record import ServerRecord
from secure_agg._threads import in_thread
from secure_agg_crypto.checks import check_flag, check_positive
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.rounds.arrays import ArrayProgram
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.report import Report, Result
from secure_agg_crypto.rounds.revisions import Needs, needs_of_protocol
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.terms.terms import Terms

log = logging.getLogger("secure_agg")


class Server:
    """Listens for the roster's members, and runs one round after another with them.

    Args:
        roster: The roster file.
        key: The server's key file.
        listen: HOST:PORT. With port 0 the system picks one; see `address`.
        protocol: A protocol, or its name. The roster's floors raise its defaults.
        timeout: Seconds for each stage, after which a silent member is a dropout. Without it the
            server waits for every member that has never connected, or is still connected.
        gather_timeout: Seconds to wait for the members to join a round. By default, `timeout`.
        passphrase: For a key file that has one.
        state: The folder of the server's round record. By default the key file's path with
            `.state` added.

    Raises:
        InputError: A file or a setting is unusable, or the address cannot be listened on.

    Example:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> def member(name, address):  # Each on its own machine.
        ...     with sa.Client("roster.toml", f"{name}.key", address) as client:
        ...         client.run(lambda _: np.array([1, 2]), rounds=1)
        >>> server = sa.Server("roster.toml", "hub.key", "127.0.0.1:0")
        >>> with ThreadPoolExecutor() as pool, server:
        ...     runs = [pool.submit(member, x, server.address) for x in ("north", "south", "west")]
        ...     result = server.sum(like=np.zeros(2, int), max_input=10)
        >>> result.value.tolist()
        [3, 6]

    How long it waits, and what members see:

    - A member whose link breaks has up to 10 seconds to come back, with or without `timeout`. A
      client dials again even while its callback runs.
    - A client that restarts before it has sent a key takes part, if the server still waits for
      others. One whose input did not fit can mend it and return: with `timeout` or `require_all`
      the server waits for that, and otherwise for 10 seconds.
    - An exception that leaves the `with` block tells members of a failure. `close` is a normal end,
      and may be called in a signal handler.
    - If its `TMPDIR` is full, or a round's description is over the limit, it reports its own fault,
      and members stay.
    - It raises its soft limit of descriptors to suit the roster, or refuses to start. It also
      refuses if the port is taken on any of a name's addresses.
    """

    def __init__(
        self,
        roster: StrPath,
        key: StrPath,
        listen: str,
        *,
        protocol: Protocol | str = "pairwise",
        timeout: float | None = None,
        gather_timeout: float | None = None,
        passphrase: str | None = None,
        state: StrPath | None = None,
    ) -> None:
        own = self._own = Credentials.load("server", roster, key, passphrase)
        self._protocol = resolve(protocol)
        Cohort.of_roster(own.roster).settle(self._protocol)  # An unfit one fails before listening.
        self._record = ServerRecord(state, own.default_state)
        self._timeout = None if timeout is None else check_positive("timeout", timeout)
        self._gather_timeout = self._timeout
        if gather_timeout is not None:
            self._gather_timeout = check_positive("gather_timeout", gather_timeout)
        self._rounds = 0
        self._lock = threading.RLock()  # A signal handler may close the server in mid-round.
        self._in_round = self._failed = False
        self._call = threading.local()
        self._closed = False
        self._hub = Hub(own.roster, own.identity, listen)

    @property
    def address(self) -> str:
        """The HOST:PORT at which the server listens."""
        return self._hub.address

    def aggregate(
        self,
        terms: Terms,
        broadcast: Any = None,
        *,
        clients: Clients = None,
        require_all: bool = False,
        share_result: bool = False,
    ) -> Result:
        """Sends `broadcast` to each client's callback, and sums or averages what they return.

        Args:
            terms: What is summed.
            broadcast: Arrays, text, bytes or None, in any containers.
            clients: The cohort: names, or a number to draw from those connected. By default, all.
            require_all: Unmask nothing unless the whole cohort is in the sum.
            share_result: Send the result to the clients that are in it.

        Returns:
            The sum or mean, with its report. If it lacks a client, a warning is logged.

        Raises:
            InputError: An argument is unusable, or the server is closed.
            TooFewClientsError: Too few clients stayed in the round. Nothing was unmasked.
            ProtocolError: The aggregator failed, or the round's messages do not fit together.
        """
        round_options = self._round_options(require_all=require_all, share_result=share_result)
        size, choose = self._cohort(clients)
        program = ArrayProgram(terms, size, broadcast)
        program.check_room(size)
        content = RoundContent.of_arrays(program)
        self._check_carried(content, SumSpec.of(program.encoding), size)
        result = self._round(content, choose(self._needs(content)), round_options)
        warn_of_unchecked_settings(self._hub, terms, result.report.included)
        return result

    def sum(
        self,
        broadcast: Any = None,
        *,
        like: Any = None,
        max_input: Any = None,
        max_total: Any = None,
        bitwidth: Any = None,
        modulus: Any = None,
        float_bound: Any = None,
        clip: bool = False,
        precision_bits: int | None = None,
        **options: Any,
    ) -> Result:
        """Sends `broadcast` to each client's callback, and sums what they return.

        Args:
            broadcast: Arrays, text, bytes or None, in any containers.
            like: The structure, shapes and dtypes to expect. By default, those of `broadcast`.
            max_input: Integers lie from 0 to this.
            max_total: The most that each integer tensor's values add up to, as in `Terms`.
            bitwidth: Integers lie from 0 to `2**bitwidth - 1`.
            modulus: Integers are summed modulo this.
            float_bound: The largest magnitude of a float.
            clip: Clip floats to their bound, where they would be refused.
            precision_bits: How finely floats are rounded. By default it follows their dtype.
            **options: Any other keyword of `Terms`, such as `exclude`, or of `aggregate`.

        Returns:
            The sum, with its report.

        Raises:
            InputError: An argument is unusable, or the server is closed.
            TooFewClientsError: Too few clients stayed in the round. Nothing was unmasked.
            ProtocolError: The aggregator failed, or the round's messages do not fit together.
        """
        options |= {"max_input": max_input, "bitwidth": bitwidth, "modulus": modulus}
        options |= {"max_total": max_total}
        options |= {"float_bound": float_bound, "clip": clip, "precision_bits": precision_bits}
        return self._shorthand(broadcast, like, **options)

    def mean(
        self,
        broadcast: Any = None,
        *,
        like: Any = None,
        float_bound: Any = None,
        max_weight: float | None = None,
        clip: bool = False,
        precision_bits: int | None = None,
        **options: Any,
    ) -> Result:
        """Sends `broadcast` to each client's callback, and averages what they return.

        Args:
            broadcast: Arrays, text, bytes or None, in any containers.
            like: The structure, shapes and dtypes to expect. By default, those of `broadcast`.
            max_weight: The largest weight. With it, each callback returns a `Weighted`.
            float_bound: The largest magnitude of a float.
            clip: Clip floats to their bound, where they would be refused.
            precision_bits: How finely floats are rounded. By default it follows their dtype.
            **options: Any other keyword of `Terms`, such as `exclude`, or of `aggregate`.

        Returns:
            The mean, with its report.

        Raises:
            InputError: An argument is unusable, or the server is closed.
            TooFewClientsError: Too few clients stayed in the round. Nothing was unmasked.
            ProtocolError: The aggregator failed, or the round's messages do not fit together.
        """
        options |= {"float_bound": float_bound, "clip": clip, "precision_bits": precision_bits}
        return self._shorthand(broadcast, like, mean=True, max_weight=max_weight, **options)

    def run(
        self,
        computation: Any,
        *arguments: Any,
        clients: Clients = None,
        require_all: bool = False,
        allow_unsafe_ops: bool = False,
    ) -> Result:
        """Runs a federated computation with the clients.

        Args:
            computation: A federated computation that the clients have approved.
            *arguments: Its arguments, with None for each that the clients supply.
            clients: The cohort: names, or a number to draw from those connected. By default, all.
            require_all: Unmask nothing unless the whole cohort is in the sum.
            allow_unsafe_ops: Allow TensorFlow operations that are not known to be safe.

        Returns:
            The computation's value, with its report.

        Raises:
            InputError: An argument is unusable, or the server is closed.
            TooFewClientsError: Too few clients stayed in the round. Nothing was unmasked.
            ProtocolError: The aggregator failed, or the round's messages do not fit together.

        Every party computes a result that has no placement, and they must agree to the bit. So draw
        random numbers at a placement.
        """
        allow_unsafe_ops = check_flag("allow_unsafe_ops", allow_unsafe_ops)
        parsed = compiled.parse(computation)
        signature = getattr(computation, "type_signature", parsed.block.type_signature)
        if not isinstance(signature, fl.FunctionType):
            raise InputError(f"expected a computation to call, found one of type {signature}")
        parsed.check(allow_unsafe_ops)

        round_options = self._round_options(require_all=require_all)
        size, choose = self._cohort(clients)

        def run_plan(plan: Plan, public: bytes, derived: bytes) -> tuple[list[Any], Report]:
            content = RoundContent(
                ServerProgram(plan, size),
                plan.needs(size),
                [public],
                plan.least_clients(size),
                plan.max_corrupt,
                computation=compiled.canonical_bytes(computation),
                derived=derived,
            )
            cohort = choose(self._needs(content))
            result = self._round(content, cohort, round_options, counts=bool(plan.steps))
            return result.value, result.report

        strategy = ServerStrategy(size, run_plan, allow_unsafe_ops)
        argument = arguments[0] if len(arguments) == 1 else arguments or None
        return Result(*strategy.invoke(parsed, signature, argument))

    async def aggregate_async(self, terms: Terms, broadcast: Any = None, **options: Any) -> Result:
        """`aggregate` for asyncio, with the same errors. Cancelling it ends the round.

        Args:
            terms: What is summed.
            broadcast: What each client's callback is given.
            **options: The keywords of `aggregate`.

        Returns:
            The value, with its report.
        """
        return await self._in_thread(functools.partial(self.aggregate, terms, broadcast, **options))

    async def sum_async(self, broadcast: Any = None, **options: Any) -> Result:
        """`sum` for asyncio, with the same errors. Cancelling it ends the round.

        Args:
            broadcast: What each client's callback is given.
            **options: The keywords of `sum`.

        Returns:
            The value, with its report.
        """
        return await self._in_thread(functools.partial(self.sum, broadcast, **options))

    async def mean_async(self, broadcast: Any = None, **options: Any) -> Result:
        """`mean` for asyncio, with the same errors. Cancelling it ends the round.

        Args:
            broadcast: What each client's callback is given.
            **options: The keywords of `mean`.

        Returns:
            The value, with its report.
        """
        return await self._in_thread(functools.partial(self.mean, broadcast, **options))

    async def run_async(self, computation: Any, *arguments: Any, **options: Any) -> Result:
        """`run` for asyncio, with the same errors. Cancelling it ends the round.

        Args:
            computation: A federated computation that the clients have approved.
            *arguments: Its arguments, with None for each that the clients supply.
            **options: The keywords of `run`.

        Returns:
            The value, with its report.
        """
        return await self._in_thread(
            functools.partial(self.run, computation, *arguments, **options)
        )

    def close(self) -> None:
        """Ends any round, and tells the members that there will be no more."""
        self._closed = True
        with self._lock:
            if not self._in_round:  # Otherwise this thread's own round closes the hub as it ends.
                self._hub.close(failed=self._failed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._note_end(error)
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._note_end(error)
        await in_thread(self.close, self.close)

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        cancelled = threading.Event()

        def call() -> Result:
            self._call.cancelled = cancelled
            return work()

        return await in_thread(call, cancelled.set)

    def _cancelled(self) -> bool:
        return self._closed or (hasattr(self._call, "cancelled") and self._call.cancelled.is_set())

    def _shorthand(self, broadcast: Any, like: Any, **options: Any) -> Result:
        if like is None and broadcast is None:
            raise InputError("give a broadcast, or `like` with the shapes and dtypes to expect")
        names = options.keys() & {"clients", "require_all", "share_result"}
        round_options = {name: options.pop(name) for name in names}
        terms = Terms(broadcast if like is None else like, **options)
        return self.aggregate(terms, broadcast, **round_options)

    def _round_options(self, **flags: Any) -> RoundOptions:
        checked: dict[str, Any] = {name: check_flag(name, given) for name, given in flags.items()}
        return RoundOptions(self._timeout, self._gather_timeout, self._cancelled, **checked)

    def _needs(self, content: RoundContent) -> Needs:
        return {**needs_of_protocol(self._protocol.name), **content.needs}

    def _cohort(self, clients: Clients) -> tuple[int, Callable[[Needs], Cohort]]:
        """The cohort's size, and its choice once it is known what a round of that size needs."""
        self._check_open()
        asked = cohort_or_size(clients, self._own.roster, self._protocol)
        if isinstance(asked, Cohort):
            return len(asked), lambda _: asked
        setting = self._own.roster, self._hub, self._gather_timeout, self._cancelled
        return asked, lambda needs: draw_cohort(asked, needs, *setting)

    def _check_carried(self, content: RoundContent, secure: SumSpec, size: int) -> None:
        """What a protocol refuses of any cohort of this size, it does before one is drawn."""
        if self._protocol.proves_inputs:
            roster, name = self._own.roster, RoundName(self._hub.task, 0, b"")
            cohort = Cohort.of_roster(roster, [client.name for client in roster.clients[:size]])
            setting = {"require_all": False, "list_cohort": False}
            plan_round(content, cohort, self._protocol, name, **setting)[0].context(0, secure, b"")

    def _note_end(self, error: BaseException | None) -> None:
        clean = isinstance(error, GeneratorExit) or (
            isinstance(error, SystemExit) and not error.code
        )
        self._failed = error is not None and not clean

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Holds the server for one round."""
        with self._lock:
            if self._in_round:
                raise InputError("a round cannot start inside another")
            try:
                self._in_round = True
                self._check_open()
                yield
            finally:
                self._in_round = False
                if self._closed:
                    self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("this server is closed")

    def _round(
        self, content: RoundContent, cohort: Cohort, options: RoundOptions, *, counts: bool = True
    ) -> Result:
        """A computation in which clients have no part `counts` as no round, and is not recorded."""
        options = dataclasses.replace(options, needs=self._needs(content))
        with self._turn():
            plan, opening = plan_round(
                content,
                cohort,
                self._protocol,
                RoundName(self._hub.task, self._rounds + counts, os.urandom(16)),
                require_all=options.require_all,
                list_cohort=cohort.is_sample,
            )
            self._rounds = plan.round
            keys = cohort.keyring(SERVER, self._own.identity)
            record = self._record if counts else ServerRecord(None, None)
            opened = OpenedRound(
                content, plan, opening, keys, record, compute_first=True, on_drop=_log_drop
            )
            with opened.recording():
                return ServerLoop(self._hub, opened.side, options).run()


class PublishingServer(Server):
    """The command line's server, which shares only what `published` makes of a result."""

    published: Callable[[Result], Result]

    def _round_options(self, **flags: Any) -> RoundOptions:
        return dataclasses.replace(super()._round_options(**flags), published=self.published)


def _log_drop(name: object, reason: str) -> None:
    log.warning("%s dropped: %s", name, reason)
