"""The server of rounds between machines."""

import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import federated_language as fl

from federating_strategies import compiled
from federating_strategies.staged.plan import Plan
from federating_strategies.staged.server_side import ServerProgram
from secure_agg._arrays import Result
from secure_agg._network import array_rounds
from secure_agg._network.cohort import NetworkCohort
from secure_agg._network.computation_rounds import ServerStrategy
from secure_agg._network.hub import Hub
from secure_agg._network.packets import Packet
from secure_agg._network.terms import RoundTerms, accept_protocol
from secure_agg._network.threads import in_thread
from secure_agg_crypto.checks import check_positive
from secure_agg_crypto.encoding.arrays import DEFAULT_PRECISION, ArrayEncoding, Options, bounds_of
from secure_agg_crypto.encoding.structure import Structure
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.key_files import load_identity
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.rounds.report import Report
from secure_agg_crypto.rounds.steps import Step, SumSpec
from secure_agg_crypto.vectors.packing import Buffer


class Server:
    """Listens for the roster's members, and runs one round after another with them.

    Args:
        roster: The roster file.
        key: The server's key file.
        listen: HOST:PORT. With port 0 the system picks one; see `address`.
        protocol: A protocol, or its name. The roster's floors raise its defaults.
        timeout: Seconds for each stage, after which a silent member is a dropout. Without it the
            server waits for every member that has never connected, or is still connected.
        passphrase: For a key file that has one.
    """

    def __init__(
        self,
        roster: StrPath,
        key: StrPath,
        listen: str,
        *,
        protocol: Protocol | str = "pairwise",
        timeout: float | None = None,
        passphrase: str | None = None,
    ) -> None:
        self._roster, identity = Roster.load(roster), load_identity(key, passphrase)
        keys = self._roster.key_store([identity])
        if keys.party_of(identity) != SERVER:
            raise InputError(f"the roster does not name {identity.name!r} as the server")
        self._keys = keys.keyring(SERVER)
        self._clients = len(self._roster.clients)
        self._protocol = resolve(protocol).settle(self._clients, self._roster.floors)
        try:
            accept_protocol(self._protocol.description, self._roster)
        except ProtocolError as error:
            raise InputError(f"members would refuse these settings: {error}") from None
        self._timeout = None if timeout is None else check_positive("timeout", timeout)
        self._rounds = 0
        self._lock = threading.Lock()
        self._call = threading.local()
        self._closed = False
        self._hub = Hub(self._roster, identity, listen)

    @property
    def address(self) -> str:
        return self._hub.address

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
        precision_bits: int = DEFAULT_PRECISION,
    ) -> Result:
        """Sends `broadcast` to each client's callback, and sums what they return.

        `like` gives the structure, shapes and dtypes to expect; by default, those of `broadcast`.
        The bounds are those of `secure_sum`.
        """
        form = _form(like, broadcast)
        limits = {"max_input": max_input, "bitwidth": bitwidth, "modulus": modulus}
        bounds = bounds_of(form, **limits, float_bound=float_bound)
        options = Options(bounds, clip=clip, precision_bits=precision_bits)
        return self._arrays(form, options, broadcast)

    def mean(
        self,
        broadcast: Any = None,
        *,
        like: Any = None,
        float_bound: Any = None,
        max_weight: float | None = None,
        clip: bool = False,
        precision_bits: int = DEFAULT_PRECISION,
    ) -> Result:
        """Like `sum`, but averages. With `max_weight`, each callback returns a `Weighted`."""
        form = _form(like, broadcast)
        bounds = bounds_of(form, float_bound=float_bound)
        options = Options(bounds, True, max_weight, clip=clip, precision_bits=precision_bits)
        return self._arrays(form, options, broadcast)

    def run(self, computation: Any, *arguments: Any, allow_unsafe_ops: bool = False) -> Result:
        """Runs a federated computation. Pass None for each argument that the clients supply."""
        parsed = compiled.parse(computation)
        signature = getattr(computation, "type_signature", parsed.block.type_signature)
        if not isinstance(signature, fl.FunctionType):
            raise InputError(f"expected a computation to call, found one of type {signature}")
        parsed.check(allow_unsafe_ops)

        def run_plan(plan: Plan, public: bytes, derived: bytes) -> tuple[list[Any], Report]:
            parts = compiled.canonical_bytes(computation), public
            with self._round(None, *parts, derived, opened=bool(plan.steps)) as cohort:
                return ServerProgram(plan, cohort).run()

        strategy = ServerStrategy(self._clients, run_plan, allow_unsafe_ops)
        argument = arguments[0] if len(arguments) == 1 else arguments or None
        return Result(*strategy.invoke(parsed, signature, argument))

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
            self._hub.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.close, self.close)

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        cancelled = threading.Event()

        def call() -> Result:
            self._call.cancelled = cancelled
            return work()

        return await in_thread(call, cancelled.set)

    def _cancelled(self) -> bool:
        return self._closed or (hasattr(self._call, "cancelled") and self._call.cancelled.is_set())

    def _arrays(self, form: Structure, options: Options, broadcast: Any) -> Result:
        encoding = ArrayEncoding(form.leaves, options, self._clients)
        described, buffers = array_rounds.announce(form, options, broadcast)
        with self._round(described, b"", buffers, b"") as cohort:
            total, included = cohort.step(Step(0, True, SumSpec.of(encoding)))
            decoded = encoding.decode(total, len(included))
        report = cohort.meter.report(decoded.error_bound, decoded.clipped)
        return Result(form.unflatten(decoded.arrays), report)

    @contextlib.contextmanager
    def _round(
        self,
        arrays: Any,
        computation: bytes,
        public: Buffer | list[Buffer],
        derived: bytes,
        *,
        opened: bool = True,
    ) -> Iterator[NetworkCohort]:
        """A computation in which clients have no part is not `opened` to them."""
        described = {"protocol": self._protocol.description, "arrays": arrays}
        announcement = json.dumps(described, default=lambda number: number.item()).encode()
        with self._lock:
            if self._closed:
                raise InputError("this server is closed")
            self._rounds += opened
            names = {"task": self._hub.task, "round": self._rounds, "attempt": os.urandom(16)}
            opening = Packet.of(announcement, computation, public, opening=names)
            terms = RoundTerms(self._roster, self._protocol, opening, derived)
            cohort = NetworkCohort(
                self._hub, self._roster, self._keys, terms, self._timeout, self._cancelled
            )
            with cohort.opened(opening) if opened else contextlib.nullcontext():
                yield cohort


def _form(like: Any, broadcast: Any) -> Structure:
    if like is None and broadcast is None:
        raise InputError("give a broadcast, or `like` with the shapes and dtypes to expect")
    return Structure.of(broadcast if like is None else like, "like")
