"""A faulty network between a controller and the API server."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from . import kube


class Link:
    """A TCP proxy to the API server that can be cut. While it is, it hangs up on each connection.

    While `passing` is clear, requests wait in it. While `replying` is clear, what the server sends does.
    """

    def __init__(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        self.lock, self.is_cut, self.refused = threading.Lock(), False, 0
        self.sockets: set[socket.socket] = set()
        self.passing, self.replying = threading.Event(), threading.Event()
        self.mend()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.carry, args=[client], daemon=True).start()

    def carry(self, client: socket.socket) -> None:
        target = urlsplit(kube.server().url)
        with suppress(OSError), client, socket.create_connection((target.hostname, target.port or 443)) as server:
            with self.lock:
                if self.is_cut:
                    self.refused += 1
                    return
                self.sockets |= {client, server}
            replies = threading.Thread(target=copy, args=[server, client, self.replying], daemon=True)
            replies.start()
            copy(client, server, self.passing)
            replies.join()
            with self.lock:
                self.sockets -= {client, server}

    def cut(self) -> None:
        """What waits in the link is lost."""
        with self.lock:
            self.is_cut = True
            for connection in self.sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self.passing.set()
        self.replying.set()
        self.is_cut = False

    def close(self) -> None:
        self.cut()
        with self.listener:
            self.listener.shutdown(socket.SHUT_RDWR)


def copy(source: socket.socket, sink: socket.socket, gate: threading.Event) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            gate.wait()
            sink.sendall(data)
    gate.wait()
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
