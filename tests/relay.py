"""An HTTP CONNECT proxy on loopback, which can delay traffic, or go silent without closing anything."""

import base64
import queue
import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, allowed_port, round_trip=0.0, login=None, leads_to=None):
        """``login`` is the user:password that it wants. With ``leads_to`` it connects to that port."""
        self._login = login and b"Basic " + base64.b64encode(login.encode())
        self._target = "127.0.0.1", leads_to or allowed_port
        self._delay = round_trip / 2
        self._listener, self._allowed = socket.create_server(("127.0.0.1", 0)), f"127.0.0.1:{allowed_port}"
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.tunnels, self._open, self._stalled = 0, [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def stall(self):
        """Tunnels that are open now swallow everything from here on. New ones work."""
        self._stalled.update(self._open)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = self._connect(client)
                except OSError:
                    server = None
                if not server:
                    client.close()
                    continue
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                self.tunnels += 1
                self._open += [client, server]
                for ends in ((client, server), (server, client)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _connect(self, client):
        request = client.recv(4096)
        if not request.startswith(f"CONNECT {self._allowed} ".encode()):
            return client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        if self._login and self._login + b"\r\n" not in request:
            return client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        return socket.create_connection(self._target)

    def _pump(self, source, sink):
        """Reading goes on while earlier bytes wait, so the delay does not limit the bandwidth."""
        in_flight = queue.SimpleQueue()
        threading.Thread(target=self._deliver, args=(in_flight, source, sink), daemon=True).start()
        with suppress(OSError):
            while chunk := source.recv(65536):
                in_flight.put((time.monotonic() + self._delay, chunk))
        in_flight.put(None)

    def _deliver(self, in_flight, source, sink):
        with suppress(OSError):
            for due, chunk in iter(in_flight.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                if source not in self._stalled:
                    sink.sendall(chunk)
            if source not in self._stalled:
                sink.shutdown(socket.SHUT_RDWR)
