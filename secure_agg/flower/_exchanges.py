"""One secure round, carried by Flower's messages."""

import collections
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from secure_agg._network.server_round import ServerRound
from secure_agg.flower._instructions import RECORD, VERSION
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

    def ask_names(self, nodes: Sequence[int]) -> dict[int, str]:
        """Who each node says it is in the roster. The round's first letter tests that."""
        answers = self._exchange({node: {} for node in nodes})
        return {node: str(fields.get("name", "")) for node, fields in answers.items()}

    def carry(self, server: ServerRound, nodes: Mapping[str, int]) -> Result:
        names, opens = {node: name for name, node in nodes.items()}, {"opens": True}
        while server.result is None:
            asked = {nodes[name]: {"letter": x, **opens} for name, x in server.requests()}
            answers, opens = self._exchange(asked), {}
            del asked
            # Uploads come with a layout. One node cannot pass another exchange off as that one.
            if 2 * sum("layout" in fields for fields in answers.values()) > len(answers):
                answers = self._matching(answers)
            for node, fields in answers.items():
                letter = fields.get("letter")
                server.receive(names[node], letter if isinstance(letter, bytes) else b"")
            server.advance()
        return server.result

    def _exchange(self, requests: Mapping[int, dict[str, Any]]) -> dict[int, ConfigRecord]:
        messages = []
        for node, fields in requests.items():
            about = self._originals[node].metadata
            content = RecordDict({RECORD: ConfigRecord({"version": VERSION, **fields})})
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
        self.reasons |= reasons
        return answers

    def _matching(self, uploads: Mapping[int, ConfigRecord]) -> dict[int, ConfigRecord]:
        """Keeps the uploads with the commonest metrics, so that no slot mixes two of them."""
        layouts = {}
        for node, fields in uploads.items():
            try:
                layouts[node] = Layout.from_text(fields.get("layout"))
            except ProtocolError as error:
                self.reasons[node] = str(error)
        if layouts:
            self.layout = collections.Counter(layouts.values()).most_common(1)[0][0]
        kept = {node: uploads[node] for node, own in layouts.items() if own == self.layout}
        for node in layouts.keys() - kept.keys():
            self.reasons[node] = "its reply has other records or metrics than most nodes' replies"
        lists = [x for fields in kept.values() if isinstance(x := fields.get("left-out"), list)]
        if left_out := sorted({str(name) for names in lists for name in names}):
            log.warning(
                "secure-agg: left out, as they cannot be summed in this round: %s",
                quoted(", ".join(left_out)),
            )
        return kept
