"""One deployment: a server, and members that each reach it through a relay."""

import subprocess
import threading
import time
from pathlib import Path

from soak.children import Child
from soak.keys import AGGREGATOR, SERVER
from soak.relay import Relay
from soak.rounds import CLIENTS
from soak.tally import Tally

MEMBERS = (*CLIENTS, AGGREGATOR)
HANG_SECONDS = 240


class World:
    def __init__(self, folder: Path, work: str, tally: Tally, stop: threading.Event) -> None:
        self.folder, self.work, self.tally, self.stop = folder, work, tally, stop
        self.relays = {name: Relay() for name in MEMBERS}
        self.children: dict[str, Child] = {}

    def prepare(self, protocol: str, seconds: float) -> None:
        """Starts every party that is missing, and waits until each member has dialled."""
        self._start_members()
        if SERVER not in self.children:
            server = self._start(SERVER, protocol, seconds)
            if (ready := server.receive(HANG_SECONDS)) is None:
                raise RuntimeError(f"the server did not start: {server.last_words()}")
            for relay in self.relays.values():
                relay.port = ready["port"]
        deadline = time.monotonic() + HANG_SECONDS
        while absent := [name for name, relay in self.relays.items() if not relay.connected]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{', '.join(absent)} did not dial again")
            if any(not self.children[name].running for name in absent) or self.stop.wait(0.05):
                break

    def kill(self, name: str) -> None:
        if name == SERVER:
            self._stop_forwarding()
        if (child := self.children.pop(name, None)) is not None:
            if not child.running and name != SERVER:
                self.tally.failure("lost_members", f"{self.folder.name}: {child.last_words()}")
            child.kill()
        for member in MEMBERS if name == SERVER else [name]:
            self.relays[member].cut()

    def close_server(self) -> None:
        """Lets the server end cleanly, so that it says goodbye to the members."""
        if (server := self.children.get(SERVER)) is None:
            return
        self._stop_forwarding()
        server.send("")
        try:
            if server.process.wait(HANG_SECONDS):
                self.tally.failure("tracebacks", f"{self.folder.name}: {server.last_words()}")
        except subprocess.TimeoutExpired:
            self.tally.failure("hangs", f"{self.folder.name}: the server did not close")
        self.kill(SERVER)

    def close(self) -> None:
        for name in (*MEMBERS, SERVER):
            self.kill(name)
        for relay in self.relays.values():
            relay.close()
        for log in self.folder.glob("*.log"):
            for trace in log.read_text(errors="replace").split("Traceback (most recent")[1:]:
                self.tally.failure("tracebacks", f"{self.folder.name}/{log.name}{trace[:2000]}")

    def _stop_forwarding(self) -> None:
        """A port that the server gives up may become another program's."""
        for relay in self.relays.values():
            relay.port = None

    def _start_members(self) -> None:
        for name in MEMBERS:
            if name in self.children and not self.children[name].running:
                self.kill(name)  # Counts it as lost.
            if name not in self.children:
                self._start(name, self.relays[name].address, self.work)

    def _start(self, name: str, *arguments: object) -> Child:
        self.children[name] = Child(self.folder, name, "soak.parties", name, *arguments)
        return self.children[name]
