"""A TCP proxy in front of a PostgreSQL server, which closes the connection at chosen commits."""

import select
import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    """Calls `choose_fault()` at each commit of a write.

    None forwards the commit, "request" drops it, and "reply" forwards it and drops the server's reply.
    """

    def __init__(self, listener, upstream_port, choose_fault):
        self.port = listener.getsockname()[1]
        self._listener = listener
        self._upstream_port = upstream_port
        self._choose_fault = choose_fault
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._upstream_port))
                for peer in (client, server):
                    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._forward_data, args=(client, server), daemon=True).start()

    def _forward_data(self, client, server):
        is_writing = False
        with client, server, suppress(OSError):
            while True:
                readable, _, _ = select.select([client, server], [], [])
                for source in readable:
                    data = source.recv(65_536)
                    if not data:
                        return
                    if b"BEGIN ISOLATION" in data:  # a new connection checks pg_tables, and is not retried
                        is_writing = b"READ ONLY" not in data and b"pg_tables" not in data
                    is_write_commit = source is client and is_writing and b"COMMIT\0" in data
                    fault = self._choose_fault() if is_write_commit else None
                    if fault != "request":
                        destination = server if source is client else client
                        destination.sendall(data)
                    if fault:
                        return


@contextmanager
def run_relay(upstream_port, choose_fault):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        try:
            yield Relay(listener, upstream_port, choose_fault)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
