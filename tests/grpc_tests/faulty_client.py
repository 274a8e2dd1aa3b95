"""A client process whose link misbehaves once: ROSTER KEY ADDRESS VALUE FAULT REPLY_NUMBER."""

import os
import signal
import sys

import numpy as np

import secure_agg as sa
from secure_agg._grpc.dialer import Dialer
from secure_agg._grpc.packets import Packet

roster, key, address, value, fault, number = sys.argv[1:]
honest, replies = Dialer.reply, []
LENGTH = 600_000


class Raw:
    def __init__(self, chunks):
        self.chunks = chunks


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def half_then_die(packet):
    chunks = packet.chunks()
    yield next(chunks)
    yield next(chunks)
    die()


def reply(dialer, request, answer):
    replies.append(answer.with_ticket(request.frame.ticket))
    stream, whole = dialer._stream, replies[-1]
    if len(replies) != int(number):
        if fault == "late" and len(replies) == int(number) + 1:
            stream.send(replies[-2])
        honest(dialer, request, answer)
    elif fault == "kill":
        die()
    elif fault == "stall":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "half":
        stream.send(Raw(lambda: half_then_die(whole)))
    elif fault == "reconnect":
        dialer._disconnect()
        honest(dialer, request, answer)
    elif fault == "duplicate":
        stream.send(whole)
        honest(dialer, request, answer)
    elif fault == "bad header":
        honest(dialer, request, Packet.of(b"\xff\xfe", answer.parts[1][0], reply={}))
    elif fault == "bad frame":
        stream.send(Raw(lambda: [b"\xff\xfe"]))
    elif fault == "oversized":
        honest(dialer, request, Packet.of(answer.parts[0][0], bytes(40_000_000), reply={}))
    elif fault == "huge chunk":
        stream.send(Raw(lambda: [bytes(8_000_000)]))


Dialer.reply = reply
sa.Client(roster, key, address).run(lambda _: np.full(LENGTH, int(value), np.int32))
