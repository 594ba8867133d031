"""A loopback TCP proxy that lengthens each round trip: `delay.py PORT TARGET_PORT MILLISECONDS`.

The whole delay is put on the replies, which takes one timer per round trip instead of two. The loop uses select()
because epoll and asyncio round a time-out up to whole milliseconds.
"""

import select
import socket
import sys
import time
from collections import deque
from dataclasses import dataclass, field


@dataclass
class Pipe:
    """One direction of a connection. An empty chunk marks its end."""

    sink: socket.socket
    delay: float
    chunks: deque[tuple[float, bytes]] = field(default_factory=deque)
    ended: bool = False

    def fill(self, source: socket.socket) -> None:
        try:
            chunk = source.recv(1 << 16)
        except ConnectionError:
            chunk = b""
        self.ended = not chunk
        self.chunks.append((time.monotonic() + self.delay, chunk))

    def drain(self) -> bool:
        """Sends what is due, and returns whether the connection is still open."""
        while self.chunks and self.chunks[0][0] <= time.monotonic():
            due, chunk = self.chunks[0]
            if not chunk:
                return False
            try:
                sent = self.sink.send(chunk)
            except BlockingIOError:
                break
            except ConnectionError:
                return False
            if sent < len(chunk):
                self.chunks[0] = (due, chunk[sent:])
                break
            self.chunks.popleft()
        return True


def serve(port: int, target: int, delay: float) -> None:
    listener = socket.create_server(("127.0.0.1", port))
    pipes: dict[socket.socket, Pipe] = {}
    while True:
        now = time.monotonic()
        waits = [(pipe.chunks[0][0] - now, pipe.sink) for pipe in pipes.values() if pipe.chunks]
        sources = [listener, *(source for source, pipe in pipes.items() if not pipe.ended)]
        overdue = [sink for wait, sink in waits if wait <= 0]
        timeout = min((wait for wait, _ in waits if wait > 0), default=None)
        for source in select.select(sources, overdue, [], timeout)[0]:
            if source is not listener:
                pipes[source].fill(source)
                continue
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", target))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                end.setblocking(False)
            pipes[client], pipes[server] = Pipe(server, 0), Pipe(client, delay)
        for source, pipe in list(pipes.items()):
            if pipe.chunks and source in pipes and not pipe.drain():
                for end in (source, pipe.sink):
                    del pipes[end]
                    end.close()


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 1000)
