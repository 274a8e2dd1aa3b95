"""A TCP relay on loopback that can stall, swallow or cut one member's traffic."""

import contextlib
import socket
import threading

HOST = "127.0.0.1"


class Relay:
    def __init__(self) -> None:
        self.port: int | None = None  # The server's, while there is one.
        self.flowing = threading.Event()
        self.flowing.set()
        self._links: set[tuple[socket.socket, socket.socket]] = set()
        self._swallowed: set[tuple[socket.socket, socket.socket]] = set()
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def connected(self) -> bool:
        return bool(self._links)

    def swallow(self) -> None:
        """Discards whatever the present connections carry, until they are cut."""
        self._swallowed = self._links.copy()

    def cut(self) -> None:
        for link in self._links.copy():
            self._sever(link)

    def close(self) -> None:
        self.port = None
        self.flowing.set()
        self.cut()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while self._listener.fileno() >= 0:
                member, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(member,), daemon=True).start()

    def _carry(self, member: socket.socket) -> None:
        with member, contextlib.suppress(OSError):
            if (port := self.port) is None:
                return
            with socket.create_connection((HOST, port)) as server:
                link = member, server
                self._links.add(link)
                back = threading.Thread(target=self._copy, args=(link, server, member), daemon=True)
                back.start()
                self._copy(link, member, server)
                back.join()

    def _copy(
        self, link: tuple[socket.socket, socket.socket], source: socket.socket, sink: socket.socket
    ) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(2**17):
                self.flowing.wait()
                if link not in self._swallowed:
                    sink.sendall(chunk)
        self._sever(link)

    def _sever(self, link: tuple[socket.socket, socket.socket]) -> None:
        self._links.discard(link)
        for end in link:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
