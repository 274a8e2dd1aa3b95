"""The aggregator of the two-server, Paillier and Prio3 protocols, between machines."""

import logging

from secure_agg._grpc import packets
from secure_agg._grpc.dialer import ServerGone
from secure_agg._grpc.member import Member
from secure_agg._parties.recording_aggregator import RecordingAggregator
from secure_agg._threads import in_thread
from secure_agg_crypto.errors import ProtocolError

log = logging.getLogger("secure_agg")


class Aggregator(Member):
    """The second operator of rounds between machines, who must not collude with the server.

    Args:
        roster: The roster file. Its floors are the aggregator's own.
        key: The aggregator's key file.
        connect: The server's HOST:PORT.
        state: The folder of its round record. By default the key file's path with `.state` added.
        timeout: Seconds to wait for the server. By default without end for one that is not up
            yet, and 15 for one that was lost.
        passphrase: For a key file that has one.
        stay: Wait without end for the next server when one closes, fails or is lost. `timeout`
            then holds only for the first.

    Raises:
        InputError: A file is unusable, or the key is not that of the roster's aggregator.

    Example:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> server = sa.Server("roster.toml", "hub.key", "127.0.0.1:0", protocol="two-server")
        >>> aggregator = sa.Aggregator("roster.toml", "auditor.key", server.address)
        >>> def member(name):
        ...     with sa.Client("roster.toml", f"{name}.key", server.address) as client:
        ...         client.run(lambda _: np.array([1, 2]), rounds=1)
        >>> with ThreadPoolExecutor(4) as pool, aggregator, server:
        ...     serving = pool.submit(aggregator.run)
        ...     runs = pool.map(member, ["north", "south", "west"])
        ...     server.sum(like=np.zeros(2, int), max_input=10).value.tolist()
        [3, 6]
    """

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
