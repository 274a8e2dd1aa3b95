"""One secure round, carried by Flower's messages."""

import collections
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from secure_agg._parties.server_round import ServerRound
from secure_agg.flower import _dtypes
from secure_agg.flower._instructions import RECORD, REVISION, VERSION
from secure_agg.flower._replies import Layout
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.rounds.report import Result

log = logging.getLogger("flwr")


class Exchanges:
    """Stands in for a strategy's messages, all of one type, and notes why a node falls out."""

    def __init__(self, grid: Grid, messages: Sequence[Message], timeout: float | None) -> None:
        self._grid, self._timeout = grid, timeout
        self._originals = {message.metadata.dst_node_id: message for message in messages}
        self.reasons: dict[int, str] = {}
        self.layout: Layout | None = None
        self.unmasking = False
        """Whether the round went on after the uploads. It must then not be repeated."""
        self._trained: list[dict[str, Any]] = []

    def introduce(self, nodes: Sequence[int]) -> dict[int, ConfigRecord]:
        """Each node's revision, and who it says it is in the roster. A round tests that."""
        return self._exchange({node: {} for node in nodes})

    def asking_for(self, dtype: str) -> set[str]:
        """The arrays for which any node that trained would rather have this dtype."""
        return set().union(*(_listed(fields, dtype) for fields in self._trained))

    def better_dtypes(self, *, clipped: bool) -> dict[str, str]:
        """Those that all nodes would rather have, if none of them is held to approved terms."""
        if not (self._trained and all(fields.get("flexible") for fields in self._trained)):
            return {}
        # Integers that no bound has touched stay floats, whose mean keeps its fraction.
        bounded = clipped or any("refused" in fields for fields in self._trained)
        return {
            key: dtype
            for dtype in (_dtypes.WIDER, *[_dtypes.WHOLE] * bounded)
            for key in set.intersection(*(_listed(fields, dtype) for fields in self._trained))
        }

    def carry(self, server: ServerRound, nodes: Mapping[str, int], *, metrics: bool) -> Result:
        names, opens = {node: name for name, node in nodes.items()}, {"opens": True}
        while server.result is None:
            asked = {nodes[name]: {"letter": x, **opens} for name, x in server.requests()}
            self.unmasking = bool(self._trained)
            answers, opens = self._exchange(asked), {}
            del asked
            # Uploads come with a layout. One node cannot pass another exchange off as that one.
            if 2 * sum("layout" in x or "refused" in x for x in answers.values()) > len(answers):
                told = ("flexible", "refused", _dtypes.WIDER, _dtypes.WHOLE)
                self._trained = [{k: x[k] for k in told if k in x} for x in answers.values()]
                answers = self._matching(answers, metrics)
            for node, fields in answers.items():
                letter = fields.get("letter")
                server.receive(names[node], letter if isinstance(letter, bytes) else b"")
            server.advance()
        self.unmasking = True  # Under all-or-nothing, the uploads alone give the sum.
        return server.result

    def _exchange(self, requests: Mapping[int, dict[str, Any]]) -> dict[int, ConfigRecord]:
        messages, versions = [], {"version": VERSION, "revision": REVISION}
        for node, fields in requests.items():
            about = self._originals[node].metadata
            content = RecordDict({RECORD: ConfigRecord({**versions, **fields})})
            options = {"ttl": about.ttl, "group_id": about.group_id}
            messages.append(Message(content, node, about.message_type, **options))
        answers, reasons = {}, dict.fromkeys(requests, "it did not answer in time")
        for reply in self._grid.send_and_receive(messages, timeout=self._timeout):
            if (node := reply.metadata.src_node_id) not in reasons:
                continue
            if reply.has_error():
                reasons[node] = quoted(str(reply.error.reason))
            elif RECORD not in reply.content.config_records:
                reasons[node] = "it answered in the clear; put SecureMod in its ClientApp's mods"
            else:
                answers[node] = reply.content[RECORD]
                del reasons[node]
                if "refused" in answers[node]:
                    reasons[node] = quoted(str(answers[node]["refused"]))
        self.reasons |= reasons
        return answers

    def _matching(
        self, uploads: Mapping[int, ConfigRecord], metrics: bool
    ) -> dict[int, ConfigRecord]:
        """Keeps the uploads with the commonest metrics, so that no slot mixes two of them."""
        layouts = {}
        for node, fields in uploads.items():
            try:
                layouts[node] = Layout.from_text(fields.get("layout"))
            except ProtocolError as error:
                self.reasons.setdefault(node, str(error))
        if layouts:
            self.layout = collections.Counter(layouts.values()).most_common(1)[0][0]
        alike = [node for node, own in layouts.items() if own == self.layout or not metrics]
        kept = {node: uploads[node] for node in alike}
        for node in layouts.keys() - kept.keys():
            self.reasons[node] = "its reply has other records or metrics than most nodes' replies"
        if left_out := sorted({name for x in kept.values() for name in _listed(x, "left-out")}):
            log.warning(
                "secure-agg: left out, as they cannot be summed in this round: %s",
                quoted(", ".join(left_out)),
            )
        return kept


def _listed(fields: Mapping[str, Any], name: str) -> set[str]:
    return set(map(str, names)) if isinstance(names := fields.get(name), list) else set()
