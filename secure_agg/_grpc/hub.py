"""The server's listener. It runs gRPC in a thread of its own, and lets a round ask and wait."""

import asyncio
import contextlib
import logging
import os
import queue
import time
from collections.abc import Callable, Collection, Coroutine, Generator, Mapping, Sequence
from typing import Any, TypeVar

import grpc

from secure_agg._addresses import check_free, parse_address
from secure_agg._grpc import links
from secure_agg._grpc.descriptors import make_room_for
from secure_agg._grpc.member_link import TURNS, LinkCall, MemberLink, StageLimits
from secure_agg._grpc.network_pb2 import Frame
from secure_agg._grpc.packets import Packet, read_frame
from secure_agg._threads import start_thread
from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError
from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.vectors import scratch

T = TypeVar("T")
_LOGIN_SECONDS = 20.0
_FAREWELL_SECONDS = 2.0
_RESULT_SECONDS = 120.0
"""How long a closing server goes on sending a result that it shares."""
_REMINDER_SECONDS = 2.0
_NAMES_SHOWN = 8
log = logging.getLogger("secure_agg")


class Hub:
    def __init__(self, roster: Roster, identity: Identity, listen: str) -> None:
        self.task = os.urandom(16)
        self._roster = roster
        self._clients = {client.name: party for party, client in enumerate(roster.clients)}
        turns = asyncio.Semaphore(TURNS)
        self._links = {party: MemberLink(turns) for party in roster.members if party != SERVER}
        address = parse_address(listen)
        make_room_for(len(self._links))
        check_free(address)
        self._closing = False
        self._loop = asyncio.new_event_loop()
        try:
            self._thread = start_thread(self._loop.run_forever)
        except SecureAggError:
            self._loop.close()
            raise
        try:
            port = self._wait(self._listen(identity, str(address)))
        except BaseException:
            self._stop_loop()
            raise
        self.address = str(address._replace(port=port))
        self._buffers = contextlib.ExitStack()
        self._buffers.enter_context(scratch.keeping())

    def ask(
        self,
        stage: str,
        packets: Mapping[int, Packet],
        earlier: Mapping[int, Sequence[Packet]],
        limits: StageLimits,
        cancelled: Callable[[], bool],
    ) -> Generator[tuple[int, Packet | str], None, None]:
        """Yields each party's reply as it arrives, or why there is none.

        One that is gone may still come back for as long as any other is awaited. One that
        has restarted is first sent its `earlier` packets again.
        """
        events: queue.SimpleQueue[tuple[int, bool, Any]] = queue.SimpleQueue()

        async def one(party: int, packet: Packet) -> None:
            def excuse(reason: str | None) -> None:
                events.put((party, False, reason))

            link, replay = self._links[party], earlier.get(party, ())
            events.put((party, True, await link.ask(packet, replay, limits, excuse)))

        calls = [
            asyncio.run_coroutine_threadsafe(one(*item), self._loop) for item in packets.items()
        ]
        waiting, excused = set(packets), dict[int, str]()
        shown, due = 0, time.monotonic() + 0.2
        try:
            while waiting or not events.empty():
                if cancelled():
                    raise ProtocolError("the round was cancelled")
                if waiting and shown != len(waiting) and time.monotonic() >= due:
                    log.info("%s: waiting for %s", stage, self._names(waiting))
                    shown, due = len(waiting), time.monotonic() + _REMINDER_SECONDS
                try:
                    party, final, outcome = events.get(timeout=0.1)
                except queue.Empty:
                    continue
                if isinstance(outcome, InputError):
                    raise outcome
                excused.pop(party, None)
                (waiting.add if outcome is None else waiting.discard)(party)
                if final:
                    yield party, outcome
                elif outcome is not None:
                    excused[party] = outcome
                    if waiting and limits.joining:
                        going = "lost" if limits.everyone else "going on"
                        name = self._names([party])
                        log.info(
                            "%s: %s without %s unless it returns: %s", stage, going, name, outcome
                        )
                del outcome
        finally:
            for call in calls:
                call.cancel()
        yield from excused.items()

    def party_of(self, name: object) -> int:
        return self._clients[str(name)]

    def connected_clients(self) -> list[int]:
        return [party for party, link in self._links.items() if party >= 0 and link.connected]

    def is_connected(self, party: int) -> bool:
        return self._links[party].connected

    def revision(self, party: int) -> int:
        """What a member said of itself when it last logged in: 0 for release 0.1."""
        return self._links[party].revision

    def notify(self, party: int, notice: Packet) -> None:
        self._loop.call_soon_threadsafe(self._links[party].notify, notice)

    def close(self, *, failed: bool = False) -> None:
        if not self._closing:
            self._closing = True
            self._buffers.close()
            self._wait(self._farewell(failed))
            self._stop_loop()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _names(self, parties: Collection[int]) -> str:
        names = [self._roster.members[party].name for party in sorted(parties)[:_NAMES_SHOWN]]
        more = len(parties) - len(names)
        return ", ".join(names) + (f" and {more} more" if more else "")

    async def _listen(self, identity: Identity, listen: str) -> int:
        handlers: Any = {links.METHOD: grpc.stream_stream_rpc_method_handler(self._connection)}
        service = grpc.method_handlers_generic_handler(links.SERVICE, handlers)
        self._server = grpc.aio.server(handlers=[service], options=links.SERVER_OPTIONS)
        try:
            port = self._server.add_secure_port(listen, links.server_credentials(identity))
        except RuntimeError:
            raise InputError(f"cannot listen on {listen}: is it in use, or not local?") from None
        await self._server.start()
        return port

    async def _farewell(self, failed: bool) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RESULT_SECONDS):
                while any(link.is_sending_result for link in self._links.values()):
                    await asyncio.sleep(0.05)
        for link in self._links.values():
            link.notify(Packet.of(goodbye={}, failed=failed))
        await self._server.stop(_FAREWELL_SECONDS)
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            # gRPC prints a traceback for any task of its own that is cancelled as it winds up.
            _, stuck = await asyncio.wait(others, timeout=_FAREWELL_SECONDS)
            for task in stuck:
                task.cancel()
            await asyncio.gather(*stuck, return_exceptions=True)

    async def _connection(self, _: object, stream: LinkCall) -> None:
        with contextlib.suppress(Exception):  # Whatever breaks a stream, it ends only that one.
            try:
                async with asyncio.timeout(_LOGIN_SECONDS):
                    party, revision = await self._login(stream)
            except ProtocolError as error:
                log.warning("refused a connection from %s: %s", stream.peer(), error)
                refusal: str | None = str(error)
            else:
                refusal = await self._carry(party, revision, stream)
            if refusal is not None:
                stream.set_code(grpc.StatusCode.PERMISSION_DENIED)
                stream.set_details(refusal)

    async def _login(self, stream: LinkCall) -> tuple[int, int]:
        challenge = os.urandom(32)
        await stream.write(Frame(challenge=challenge).SerializeToString())
        data = await stream.read()
        greeting = read_frame(data if isinstance(data, bytes) else b"").hello
        party = links.admit(greeting, self._roster, challenge)
        await stream.write(Frame(welcome=self.task).SerializeToString())
        return party, greeting.revision

    async def _carry(self, party: int, revision: int, stream: LinkCall) -> str | None:
        name = self._roster.members[party].name
        present = {p for p, link in self._links.items() if link.connected} | {party}
        clients = sum(member >= 0 for member in present)
        count = f"{clients} of {len(self._roster.clients)} clients"
        log.info("%s joined (%s)", name, count if party >= 0 else "the aggregator")
        return await self._links[party].serve(stream, revision)
