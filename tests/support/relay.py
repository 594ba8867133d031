"""The network between an application and the gateway, where replies get lost too."""

import contextlib
import socket
import threading
from collections.abc import Iterator

from support.waiting import wait_until


class Relay:
    """A TCP relay. Like a load balancer, it holds new connections while the server restarts."""

    def __init__(self, server_port: int) -> None:
        self.connections = 0
        self.replies_to_lose = 0
        self._server_port = server_port
        self._connecting = threading.Lock()
        self._relays: list[threading.Thread] = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def wait_for_connections(self, count: int) -> None:
        """Waits until that many connections have each begun a request to the server."""
        wait_until(lambda: self.connections >= count, f"{count} connections")

    def wait_until_callers_have_left(self) -> None:
        wait_until(lambda: not any(relay.is_alive() for relay in self._relays), "callers to leave")

    @contextlib.contextmanager
    def holding_new_connections(self) -> Iterator[None]:
        """A server that is being killed can drop one connection and still accept the retry."""
        with self._connecting:
            yield

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                relay = threading.Thread(target=self._relay, args=[caller], daemon=True)
                relay.start()
                self._relays.append(relay)

    def _connect(self) -> socket.socket | None:
        try:
            with self._connecting:
                return socket.create_connection(("127.0.0.1", self._server_port))
        except ConnectionError:
            return None

    def _relay(self, caller: socket.socket) -> None:
        with caller, wait_until(self._connect, "the server to come back") as server:
            threading.Thread(target=self._pass_requests, args=[caller, server], daemon=True).start()
            with contextlib.suppress(OSError):
                while data := server.recv(65536):
                    if self.replies_to_lose:
                        self.replies_to_lose -= 1
                        break
                    caller.sendall(data)
            with contextlib.suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)

    def _pass_requests(self, caller: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            server.sendall(caller.recv(65536))
            self.connections += 1
            while data := caller.recv(65536):
                server.sendall(data)
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_WR)
