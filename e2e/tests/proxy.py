"""A faulty network between a controller and the API server."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from harness import kube


class Link:
    """A TCP proxy to the API server that can be cut. While it is, it hangs up on each connection.

    While `passing` is clear, requests wait in it, and what the server sends still gets through.
    """

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        self.lock, self.sockets, self.is_cut, self.refused = threading.Lock(), [], False, 0
        self.passing = threading.Event()
        self.passing.set()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        target = urlsplit(kube.server().url)
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                with self.lock:
                    if self.is_cut:
                        self.refused += 1
                        client.close()
                        continue
                    server = socket.create_connection((target.hostname, target.port))
                    self.sockets += [client, server]
                for way in ((client, server, self.passing), (server, client, None)):
                    threading.Thread(target=self.copy, args=way, daemon=True).start()

    @staticmethod
    def copy(source, sink, gate):
        with suppress(OSError):
            while data := source.recv(65536):
                if gate:
                    gate.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        with self.lock:
            self.is_cut = True
            while self.sockets:
                with suppress(OSError), self.sockets.pop() as connection:
                    connection.shutdown(socket.SHUT_RDWR)
