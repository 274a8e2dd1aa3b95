"""A secure sum over `torch.distributed`. Rank 0 is the server, and three more hold the data.

The ranks are processes on this machine. Between organisations, give every party a roster and a key
as well, since these links are not encrypted. See docs/own-transport.md.
"""

import os
import tempfile

import torch
import torch.distributed as dist

import secure_agg as sa

RANKS = {"north": 1, "south": 2, "west": 3}
TERMS = sa.Terms(torch.zeros(2), float_bound=100)
END = b"end"


def send(message, rank):
    dist.send(torch.tensor([len(message)]), rank)
    dist.send(torch.frombuffer(bytearray(message), dtype=torch.uint8), rank)


def receive(rank):
    dist.recv(size := torch.zeros(1, dtype=torch.int64), rank)
    dist.recv(message := torch.empty(size.item(), dtype=torch.uint8), rank)
    return message.numpy().tobytes()


def serve():
    server = sa.ServerRound(TERMS, list(RANKS))
    while server.result is None:
        asked = list(server.requests())
        for name, request in asked:
            send(request, RANKS[name])
        for name, _ in asked:
            server.receive(name, receive(RANKS[name]))
        server.advance()
    for rank in RANKS.values():
        send(END, rank)
    print("sum:", server.result.value.round(3).tolist())


def take_part(name, value):
    client = sa.ClientRound(name, lambda _: value, policy=sa.Policy(terms=[TERMS]))
    while (request := receive(0)) != END:
        send(client.answer(request), 0)


def run(rank, meeting):
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=len(RANKS) + 1)
    if rank == 0:
        serve()
    else:
        take_part(list(RANKS)[rank - 1], torch.tensor([1.0, 10.0]) * rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (f"{folder}/meeting",), nprocs=len(RANKS) + 1)
