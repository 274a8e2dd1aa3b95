"""The aggregator's side of rounds, with its record."""

import logging
from collections.abc import Callable
from typing import Any

from secure_agg._parties.credentials import Credentials
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.rounds.aggregator import AggregatorSide
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import ProtocolRun
from secure_agg_crypto.rounds.plan import COLLECTED
from secure_agg_crypto.vectors import rings
from secure_agg_crypto.vectors.packing import Buffer


class RecordingAggregator(AggregatorSide):
    def __init__(self, credentials: Credentials, record: RoundRecord, terms: Any = None) -> None:
        """`terms` describes a collection's. In a live round the aggregator is not told them."""
        super().__init__(self._begin, self)
        self._terms = terms
        self._own = credentials
        self._record = record
        self._entries = Entries(record)

    def release(self, round_id: str, request: bytes, answer: Callable[[], Buffer]) -> Buffer:
        try:
            released = self._record.release(round_id, request, answer)
        except ProtocolError as error:
            self._entries.update(self._entry, outcome=f"refused: {error}")
            raise
        self._entries.update(self._entry, outcome="released")
        return released

    def _begin(self, run: ProtocolRun) -> Keyring:
        if run.context.round != COLLECTED:
            logging.getLogger("secure_agg").info(
                "round %d: %s", run.context.round, run.protocol.name
            )
        if not self._record.has_released(run.context.round_id):
            layout = run.context.layout
            copies = 1 + (run.context.round == COLLECTED)  # A collection's is also kept sealed.
            size = run.protocol.max_payload(run.context)
            temporary = rings.size_of(layout) + (copies - 1) * size
            self._record.check_room("the release", copies * size, temporary)
        cohort = run.cohort or Cohort.of_roster(self._own.roster)
        about = self._terms or {"tensors": run.context.tensors.hex()}
        self._entry = self._entries.begin(
            "aggregator", run.context.round_id, run.protocol, cohort, about
        )
        return cohort.keyring(AGGREGATOR, self._own.identity)
