"""A loopback TCP proxy that adds a round-trip time and counts round trips."""

import select
import socket
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress


class DelayingProxy:
    """Delays each packet of a client by `delay_seconds` from its arrival, so pipelined packets share one delay.

    `round_trips` has the `time.perf_counter` and the first packet of each request that follows a reply.
    """

    def __init__(self, listener, upstream_port, delay_seconds):
        self.port = listener.getsockname()[1]
        self.round_trips = []
        self._listener = listener
        self._upstream_port = upstream_port
        self._delay_seconds = delay_seconds
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def rewrite_url(self, url):
        """The URL of the same database through the proxy, without TLS."""
        return url.replace(f":{self._upstream_port}/", f":{self.port}/") + "?sslmode=disable"

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._forward_data, args=(client,), daemon=True).start()

    def _forward_data(self, client):
        delayed_packets = deque()  # (time of delivery, data)
        has_reply = True
        with client, socket.create_connection(("127.0.0.1", self._upstream_port)) as server, suppress(OSError):
            for peer in (client, server):
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                timeout = max(0, delayed_packets[0][0] - time.perf_counter()) if delayed_packets else None
                readable, _, _ = select.select([client, server], [], [], timeout)
                for source in readable:
                    data = source.recv(262_144)
                    if not data:
                        return
                    if source is server:
                        client.sendall(data)
                    else:
                        delayed_packets.append((time.perf_counter() + self._delay_seconds, data))
                        if has_reply:
                            self.round_trips.append((time.perf_counter(), data))
                    has_reply = source is server
                while delayed_packets and delayed_packets[0][0] <= time.perf_counter():
                    server.sendall(delayed_packets.popleft()[1])


@contextmanager
def run_delaying_proxy(upstream_port, delay_seconds=0.0):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        try:
            yield DelayingProxy(listener, upstream_port, delay_seconds)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
