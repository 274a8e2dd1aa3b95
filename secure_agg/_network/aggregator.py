"""The aggregator of the two-server and Paillier protocols, between machines."""

import logging

from secure_agg._network import packets
from secure_agg._network.member import Member
from secure_agg._network.threads import in_thread
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.rounds.aggregator import AggregatorSide

log = logging.getLogger("secure_agg")


class Aggregator(Member):
    """The second operator, who must not collude with the server."""

    _placement = "aggregator"

    def run(self) -> None:
        """Serves rounds until the server closes. A request that fails a check is refused."""
        with self._session() as record:
            side = AggregatorSide(self._keys, record)
            while (request := self._dialer.receive(side.forget)) is not None:
                try:
                    asked = packets.to_consultation(request, self._roster)
                    if asked.run and side.is_new(asked):
                        log.info("round %d: %s", asked.run.context.round, asked.run.protocol.name)
                    reply = side.answer(asked)
                except ProtocolError as error:
                    log.warning("refused the server: %s", error)
                    self._decline(request, error)
                else:
                    self._dialer.reply(request, packets.of_reply(reply))

    async def run_async(self) -> None:
        """`run` for asyncio. Cancelling it closes the aggregator."""
        await in_thread(self.run, self.close)
