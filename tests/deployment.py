"""Keys, a roster, and parties on loopback, in threads or in processes."""

import contextlib
import logging
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import secure_agg as sa
from secure_agg._cli.main import run
from support import COMMAND

CLIENTS = ("ann", "bob", "cat", "dan")


class Deployment(contextlib.ExitStack):
    def __init__(self, folder, clients=CLIENTS):
        super().__init__()
        self.folder = folder
        self.roster = folder / "roster.toml"
        for name in ("hub", "agg", *clients):
            assert run(["keygen", name, "--dir", str(folder)]) == 0
        operators = ["--server", folder / "hub.pub", "--aggregator", folder / "agg.pub"]
        members = [folder / f"{name}.pub" for name in clients]
        assert run([*map(str, ["roster", *operators, "--out", self.roster, *members])]) == 0
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.threads = self.enter_context(ThreadPoolExecutor(16))
        self.log = self.enter_context(_Log())

    def key(self, name):
        return self.folder / f"{name}.key"

    def server(self, **options):
        return self.enter_context(sa.Server(self.roster, self.key("hub"), self.address, **options))

    def client(self, name, **options):
        return self.enter_context(sa.Client(self.roster, self.key(name), self.address, **options))

    def join(self, name, value, **options):
        """A client in a thread. `value` may be its callback."""
        callback = value if callable(value) else lambda _: value
        return self.threads.submit(self.client(name).run, callback, **options)

    def aggregator(self, **options):
        party = sa.Aggregator(self.roster, self.key("agg"), self.address, **options)
        return self.threads.submit(self.enter_context(party).run)

    def spawn(self, *command):
        process = subprocess.Popen(
            [*map(str, command)], cwd=self.folder, stdout=-1, stderr=-1, text=True
        )
        self.callback(process.communicate)
        self.callback(process.kill)
        return process

    def command(self, verb, name, *arguments):
        """`secure-agg VERB` for one party, in a process."""
        where = "--listen" if verb == "serve" else "--connect"
        identity = "--roster", self.roster, "--key", self.key(name), where, self.address
        return self.spawn(*COMMAND, verb, *identity, *arguments)


class _Log(logging.Handler):
    """The status lines of the parties in this process."""

    def __init__(self):
        super().__init__()
        self.lines = []
        self._arrived = threading.Condition()

    def __enter__(self):
        logging.getLogger("secure_agg").addHandler(self)
        logging.getLogger("secure_agg").setLevel(logging.INFO)
        return self

    def __exit__(self, *_):
        logging.getLogger("secure_agg").removeHandler(self)
        logging.getLogger("secure_agg").setLevel(logging.NOTSET)

    def emit(self, record):
        with self._arrived:
            self.lines.append(record.getMessage())
            self._arrived.notify_all()

    def wait_for(self, text, count=1):
        with self._arrived:
            assert self._arrived.wait_for(lambda: sum(text in x for x in self.lines) >= count, 60)


def read_until(process, text):
    """Reads a process's standard error up to a line that holds `text`."""
    start = time.monotonic()
    for line in process.stderr:
        if text in line or time.monotonic() - start > 120:
            assert text in line
            return line
    raise AssertionError(f"the process ended without saying {text!r}")
