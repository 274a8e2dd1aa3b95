"""One secure round, carried by Flower's messages."""

import collections
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid

from secure_agg._parties.server_round import ServerRound, requests_apart
from secure_agg.flower import _dtypes, _letters
from secure_agg.flower._instructions import REVISION, VERSION
from secure_agg.flower._replies import Layout
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.vectors.packing import Buffer

Fields = dict[str, Any]
_VERSIONS = {"version": VERSION, "revision": REVISION}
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
        self.read_arrays: set[int] = set()
        """The nodes that are known to. Any other gets what release 0.2 reads."""
        self._trained: list[Fields] = []

    def introduce(self, nodes: Sequence[int]) -> dict[int, Fields]:
        """Each node's revision, and who it says it is in the roster. A round tests that."""
        return self._exchange({node: _letters.write(_VERSIONS, arrays=False) for node in nodes})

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
            self.unmasking = bool(self._trained)
            answers, opens = self._ask(server, nodes, opens), {}
            self.read_arrays = {node for node, x in answers.items() if _letters.reads_arrays(x)}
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

    def _ask(
        self, server: ServerRound, nodes: Mapping[str, int], opens: Fields
    ) -> dict[int, Fields]:
        shared, contents = _letters.SharedBroadcast(), {}

        def stand_in(name: str, broadcast: Buffer) -> Buffer:
            return shared.stand_in(broadcast) if nodes[name] in self.read_arrays else broadcast

        for name, letter in requests_apart(server, stand_in):
            arrays = nodes[name] in self.read_arrays
            contents[nodes[name]] = _letters.write(
                {**_VERSIONS, **opens, "letter": letter}, arrays=arrays
            )
            if arrays:
                shared.add_to(contents[nodes[name]])
        return self._exchange(contents)

    def _exchange(self, contents: Mapping[int, RecordDict]) -> dict[int, Fields]:
        messages = []
        for node, content in contents.items():
            about = self._originals[node].metadata
            options = {"ttl": about.ttl, "group_id": about.group_id}
            messages.append(Message(content, node, about.message_type, **options))
        replies = list(self._grid.send_and_receive(messages, timeout=self._timeout))
        # A message has its ID once it is pushed. Nothing else ties the SuperLink's error to a node.
        sent_to = {x.metadata.message_id: x.metadata.dst_node_id for x in messages}
        answers, reasons = {}, dict.fromkeys(contents, "it did not answer in time")
        for reply in replies:
            node, asked = reply.metadata.src_node_id, reply.metadata.reply_to_message_id
            if node == SUPERLINK_NODE_ID and reply.has_error() and asked:
                node = sent_to.get(asked, node)
            if node not in reasons:
                continue
            if reply.has_error():
                reasons[node] = quoted(str(reply.error.reason))
            elif (fields := _letters.read(reply.content)) is None:
                reasons[node] = "it answered in the clear; put SecureMod in its ClientApp's mods"
            else:
                answers[node] = fields
                del reasons[node]
                if "refused" in fields:
                    reasons[node] = quoted(str(fields["refused"]))
        self.reasons |= reasons
        return answers

    def _matching(self, uploads: Mapping[int, Fields], metrics: bool) -> dict[int, Fields]:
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
