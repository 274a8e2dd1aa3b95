"""The aggregator of the two-server and Paillier protocols, between machines."""

import logging

from secure_agg._network.member import Member
from secure_agg._network.packets import Packet
from secure_agg._network.terms import read_context
from secure_agg._network.threads import in_thread
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.roles import Responder

log = logging.getLogger("secure_agg")


class Aggregator(Member):
    """The second operator, who must not collude with the server."""

    _placement = "aggregator"

    def run(self) -> None:
        """Serves rounds until the server closes. A request that fails a check is refused."""
        current: dict[bytes, Responder] = {}
        with self._session() as record:
            while (request := self._dialer.receive(current.clear)) is not None:
                try:
                    if request.kind != "consult":
                        raise ProtocolError(f"the aggregator takes no {request.kind!r} packet")
                    described, header, payload = request.buffers
                    protocol, context = read_context(described, self._roster)
                    if context.digest not in current:
                        log.info("round %d: %s", context.round, protocol.name)
                        current.clear()
                        current[context.digest] = protocol.aggregator(context, self._keys, record)
                    reply = current[context.digest].receive(Message(bytes(header), payload))
                except ProtocolError as error:
                    log.warning("refused the server: %s", error)
                    self._decline(request, error)
                else:
                    self._dialer.reply(request, Packet.of(reply.header, reply.payload, reply={}))

    async def run_async(self) -> None:
        """`run` for asyncio. Cancelling it closes the aggregator."""
        await in_thread(self.run, self.close)
