"""Runs the ordinary roles of a protocol where the parties are never online together.

A client makes the server's request itself. The server makes all of its requests to the aggregator
at once, by going on as if each were accepted, and then runs again with the real replies.
"""

import hashlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.identity.key_store import Keyring, KeyStore
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.protocols.roles import ServerRole
from secure_agg_crypto.rounds.messages import Reply
from secure_agg_crypto.rounds.server import ServerSide


def name_of(message: Message) -> str:
    """What the reply to a request is kept under."""
    return digest(Label.CONTENT, message.header, hashlib.sha256(message.payload).digest()).hex()


def upload_stage(protocol: Protocol, context: Context, keys: Keyring | None = None) -> ServerRole:
    """A throwaway server that waits for uploads, to make its request or, with keys, to try one."""
    role = protocol.server(context, keys or KeyStore().keyring(SERVER))
    role.advance()
    while role.stage != "upload":
        asks = role.waiting == {AGGREGATOR}
        reply = protocol.expected_reply(context, role.request(AGGREGATOR)) if asks else None
        if reply is None:
            raise InputError(f"the {protocol.name} protocol needs an exchange before the upload")
        role.receive(AGGREGATOR, reply)
        role.advance()
    return role


def run_server(
    side: ServerSide,
    context: Context,
    uploads: Iterable[tuple[int, Message]],
    replies: Mapping[str, Message],
) -> list[Message] | None:
    """Runs to the result, or else returns what the aggregator must be sent, from the start."""
    sent: list[Message] = []
    guessed = False

    def consult() -> None:
        nonlocal guessed
        for request in side.consultations():
            sent.append(request.message or Message(b""))
            if (reply := replies.get(name_of(sent[-1]))) is None:
                guessed, reply = True, side.plan.protocol.expected_reply(context, sent[-1])
            if reply is not None:
                side.receive(AGGREGATOR, Reply(reply))

    side.advance()
    while side.result is None:
        consult()
        for client, upload in uploads if side.stage == "upload" else ():
            if AGGREGATOR in side.waiting:
                return sent
            side.receive(client, Reply(upload))
            consult()
        if AGGREGATOR in side.waiting:
            return sent
        for client in sorted(side.waiting):
            side.drop(client, "it did not submit")
        side.advance()
    return sent if guessed else None


def run_aggregator(
    protocol: Protocol,
    context: Context,
    requests: Sequence[Message],
    guessed: Container[int],
    answer: Callable[[Message], Message],
) -> list[Message]:
    """Answers in order. What rests on a wrong guess of the server's is left for its next visit.

    The server has guessed the replies to the requests whose places are in `guessed`.
    """
    replies, misled = list[Message](), False
    for place, request in enumerate(requests):
        expected = protocol.expected_reply(context, request)
        if expected is None and misled:
            break
        replies.append(answer(request))
        if expected is not None and place in guessed:
            misled |= name_of(replies[-1]) != name_of(expected)
    return replies
