"""The server of rounds between machines."""

import contextlib
import dataclasses
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import federated_language as fl

from federating_strategies import compiled
from federating_strategies.staged.plan import Plan
from federating_strategies.staged.server_side import ServerProgram
from secure_agg._grpc.hub import Hub
from secure_agg._grpc.sampling import Clients, cohort_or_size, draw_cohort
from secure_agg._grpc.server_loop import RoundOptions, ServerLoop, failure_of
from secure_agg._grpc.threads import in_thread
from secure_agg._parties.computation_rounds import ServerStrategy
from secure_agg._parties.credentials import Credentials
from secure_agg._records.server_record import ServerRecord
from secure_agg_crypto.checks import check_flag, check_positive
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.rounds.arrays import ArrayProgram
from secure_agg_crypto.rounds.client import announce
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening
from secure_agg_crypto.rounds.plan import RoundPlan, hash_of
from secure_agg_crypto.rounds.report import Report, ReportBuilder, Result, describe_partial
from secure_agg_crypto.rounds.revisions import Needs
from secure_agg_crypto.rounds.server import ServerSide
from secure_agg_crypto.rounds.steps import Program
from secure_agg_crypto.terms.terms import Terms
from secure_agg_crypto.vectors.packing import Buffer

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
        self._usual_protocol = Cohort.of_roster(own.roster).settle(self._protocol)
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
        """
        round_options = self._round_options(require_all=require_all, share_result=share_result)
        size, choose = self._cohort(clients)
        program = ArrayProgram(terms, size, broadcast)
        round_options = dataclasses.replace(round_options, needs=program.needs)
        described = program.describe(), b"", program.public
        result = self._round(
            choose(round_options.needs),
            round_options,
            program,
            *described,
            least=program.least_clients,
            max_corrupt=program.max_corrupt,
        )
        checked = map(str, result.report.included if terms.model_settings else ())
        if old := [name for name in checked if self._hub.revision(self._hub.party_of(name)) < 2]:
            log.warning(
                "the model's settings were not checked at %s, where secure-agg is too old; compare "
                "them by hand, or upgrade it",
                ", ".join(old),
            )
        return result

    def sum(
        self,
        broadcast: Any = None,
        *,
        like: Any = None,
        max_input: Any = None,
        bitwidth: Any = None,
        modulus: Any = None,
        float_bound: Any = None,
        clip: bool = False,
        precision_bits: int | None = None,
        **options: Any,
    ) -> Result:
        """Sends `broadcast` to each client's callback, and sums what they return.

        `like` gives the structure, shapes and dtypes to expect; by default, those of `broadcast`.
        The other arguments are those of `Terms` and of `aggregate`.
        """
        options |= {"max_input": max_input, "bitwidth": bitwidth, "modulus": modulus}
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
        """Like `sum`, but averages. With `max_weight`, each callback returns a `Weighted`."""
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
        """Runs a federated computation. Pass None for each argument that the clients supply.

        `clients` and `require_all` are those of `aggregate`.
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
            program, needs = ServerProgram(plan, size), plan.needs(size)
            described = None, compiled.canonical_bytes(computation), [public]
            result = self._round(
                choose(needs),
                dataclasses.replace(round_options, needs=needs),
                program,
                *described,
                least=plan.least_clients(size),
                max_corrupt=plan.max_corrupt,
                derived=derived,
                counts=bool(plan.steps),
            )
            return result.value, result.report

        strategy = ServerStrategy(size, run_plan, allow_unsafe_ops)
        argument = arguments[0] if len(arguments) == 1 else arguments or None
        return Result(*strategy.invoke(parsed, signature, argument))

    async def aggregate_async(self, terms: Terms, broadcast: Any = None, **options: Any) -> Result:
        return await self._in_thread(functools.partial(self.aggregate, terms, broadcast, **options))

    async def sum_async(self, broadcast: Any = None, **options: Any) -> Result:
        """`sum` for asyncio. Cancelling it ends the round."""
        return await self._in_thread(functools.partial(self.sum, broadcast, **options))

    async def mean_async(self, broadcast: Any = None, **options: Any) -> Result:
        return await self._in_thread(functools.partial(self.mean, broadcast, **options))

    async def run_async(self, computation: Any, *arguments: Any, **options: Any) -> Result:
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

    def _cohort(self, clients: Clients) -> tuple[int, Callable[[Needs], Cohort]]:
        """The cohort's size, and its choice once it is known what a round of that size needs."""
        self._check_open()
        asked = cohort_or_size(clients, self._own.roster, self._protocol)
        if isinstance(asked, Cohort):
            return len(asked), lambda _: asked
        setting = self._own.roster, self._hub, self._gather_timeout, self._cancelled
        return asked, lambda needs: draw_cohort(asked, needs, *setting)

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
        self,
        cohort: Cohort,
        round_options: RoundOptions,
        program: Program,
        arrays: Any,
        computation: bytes,
        public: Sequence[Buffer],
        *,
        least: int,
        max_corrupt: float,
        derived: bytes = b"",
        counts: bool = True,
    ) -> Result:
        """`least` and `max_corrupt` are what its noise asks of the protocol.

        A computation in which clients have no part `counts` as no round.
        """
        protocol = self._usual_protocol
        least = len(cohort) if round_options.require_all else least
        if cohort.is_sample or least:
            protocol = cohort.settle(self._protocol, least, max_corrupt)
        sample = {"cohort": cohort.names} if cohort.is_sample else {}
        announcement = announce(protocol, arrays, round_options.needs, **sample)
        with self._turn():
            self._rounds += counts
            names = self._hub.task, self._rounds, os.urandom(16)
            opening = Opening(*names, announcement, computation, public)
            plan = RoundPlan.opened(cohort, protocol, opening, derived)
            keys = cohort.keyring(SERVER, self._own.identity)
            reporting = ReportBuilder(cohort.names, time.perf_counter, on_drop=_log_drop)
            side = ServerSide(plan, keys, program, reporting, opening=opening, compute_first=True)
            loop = ServerLoop(self._hub, side, round_options)
            if not counts:
                return loop.run()
            self._record.begin(plan, arrays or {"computation": hash_of([computation]).hex()})
            try:
                result = loop.run()
            except BaseException as failure:
                self._record.failed(failure_of(failure))
                raise
            self._record.succeeded(result.report)
        if result.report.dropped:
            log.warning("round %d: %s", plan.round, describe_partial(result.report))
        return result


def _log_drop(name: object, reason: str) -> None:
    log.warning("%s dropped: %s", name, reason)
