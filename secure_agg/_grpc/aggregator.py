"""The aggregator of the two-server and Paillier protocols, between machines."""

import logging

from secure_agg._grpc import packets
from secure_agg._grpc.dialer import ServerGone
from secure_agg._grpc.member import Member
from secure_agg._grpc.threads import in_thread
from secure_agg._parties.recording_aggregator import RecordingAggregator
from secure_agg_crypto.errors import ProtocolError

log = logging.getLogger("secure_agg")


class Aggregator(Member):
    """The second operator, who must not collude with the server."""

    _placement = "aggregator"

    def run(self) -> None:
        """Serves rounds until the server closes. A request that fails a check is refused.

        Raises `ProtocolError` if the server fails or is lost, unless the aggregator stays.
        """
        with self._session() as record:
            side = RecordingAggregator(self._credentials, record)
            while (request := self._dialer.receive()) is not None:
                if isinstance(request, ServerGone):
                    side.forget()
                    continue
                try:
                    reply = side.answer(packets.to_consultation(request, self._credentials.roster))
                except ProtocolError as error:
                    log.warning("refused the server: %s", error)
                    self._dialer.reply(request, packets.refusal(error))
                else:
                    self._dialer.reply(request, packets.of_reply(reply))

    async def run_async(self) -> None:
        """`run` for asyncio. Cancelling it closes the aggregator."""
        await in_thread(self.run, self.close)
