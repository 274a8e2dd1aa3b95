"""A collection on loopback, and its members."""

import contextlib
import http.client
import socket

import numpy as np

import secure_agg as sa
from collected import TERMS, VALUES, Parties
from deployment import CLIENTS
from secure_agg._http import client
from secure_agg._http.server import CollectionServer
from secure_agg._parties.collected.agreement import Agreement
from secure_agg._parties.collected.sharing import ServedCollection
from secure_agg._parties.credentials import Credentials


class Served(Parties):
    def __init__(self, deployment, terms=TERMS, **shared):
        super().__init__(deployment, terms, **shared)
        self.collection = ServedCollection(terms, **self.files("hub") | shared)

    def listen(self, address="127.0.0.1:0", until=None, share_result=True):
        server = CollectionServer(self.collection, address, until=until, share_result=share_result)
        self.running = self.deployment.enter_context(contextlib.ExitStack())
        self.server = self.running.enter_context(server)
        self.url, self.port = f"http://{server.address}", int(server.address.rpartition(":")[2])
        return self

    def agreement(self, name):
        role = "aggregator" if name == "agg" else "clients"
        return Agreement(self.terms, Credentials.load(role, *self.files(name).values(), None))

    def send(self, name, data=None, *, url=None, timeout=30, progress=None):
        data, agreement = self.submit(name) if data is None else data, self.agreement(name)
        return client.send_submission(
            url or self.url, data, agreement, timeout=timeout, progress=progress
        )

    def visit(self, url):
        while (request := client.fetch_request(url, self.agreement("agg"), timeout=30)) is not None:
            client.send_release(url, self.release(request), timeout=30)

    def check_whole_round(self, url):
        visit = self.deployment.threads.submit(self.visit, url)
        for name in CLIENTS:
            self.send(name, url=url)
        self.collection.close()
        shared = client.fetch_result(url, self.agreement("ann"), timeout=30)
        visit.result()
        assert shared.value["cases"].tolist() == sum(x["cases"] for x in VALUES.values()).tolist()

    def begin(self, data, length=None, route="/v1/submission"):
        """A connection that has sent the start of a request."""
        link = self.connect()
        size = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        link.sendall(f"POST {route} HTTP/1.1\r\nHost: hub\r\n{size}\r\n\r\n".encode() + data)
        return link

    def connect(self):
        return self.deployment.enter_context(socket.create_connection(("127.0.0.1", self.port), 30))

    def get(self, path):
        with self.connect() as link:
            link.sendall(f"GET {path} HTTP/1.1\r\nHost: hub\r\n\r\n".encode())
            return answer_on(link)


def answer_on(link):
    with link, http.client.HTTPResponse(link) as response:
        response.begin()
        return response.status, response.read().decode(errors="replace")


def is_dropped(link):
    try:
        return link.recv(1) == b""
    except ConnectionError:
        return True


def large(deployment, values=300_000):
    """A collection whose submissions are spooled to the disk."""
    terms = sa.Terms(np.zeros(values, np.int64), name="large", max_input=2**40)
    return Served(deployment, terms, protocol="all-or-nothing").listen()
