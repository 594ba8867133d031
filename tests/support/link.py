"""The network between a node and PostgreSQL, which fails at the message that a test names."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from support.postgres import Database
from support.waiting import Gate, wait_until

# The first byte of a message. After a batch's writes, the next simple query is its COMMIT.
PARSE, BIND, QUERY = b"P", b"B", b"Q"


class Session:
    def __init__(self, node: socket.socket, server: socket.socket) -> None:
        self.node = node
        self.server = server
        self.withheld: bytes | None = None
        for end in (node, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def cut(self) -> None:
        for end in (self.node, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def requests(self) -> Iterator[bytes]:
        with self.node.makefile("rb") as reader:
            # Only the first message has no type before its length.
            head = reader.read(4)
            while len(head) >= 4:
                yield head + reader.read(int.from_bytes(head[-4:]) - 4)
                head = reader.read(5)


@dataclass
class Trap:
    """Takes over the first message of a type, from the statement that has this text onwards."""

    statement: str
    message_type: bytes
    handle: Callable[[Session, bytes], None]
    sprung: threading.Event = field(default_factory=threading.Event)

    def wait_until_sprung(self) -> None:
        wait_until(self.sprung.is_set, f"a node to send {self.statement}")


class Link:
    def __init__(self, database: Database, user: str = "postgres") -> None:
        self._server_port = urlsplit(database.url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = f"postgres://{user}@127.0.0.1:{port}/{database.name}?sslmode=disable"
        self._sessions: list[Session] = []
        self._trap: Trap | None = None
        self._is_cut = False
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._flowing.set()
        self._closed = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Closes every connection, and each new one."""
        with self._lock:
            self._is_cut = True
            for session in self._sessions:
                session.cut()

    def hang(self) -> None:
        """Connections open and stay open, and nothing is answered."""
        self._flowing.clear()

    def mend(self) -> None:
        self._is_cut = False
        self._flowing.set()

    def lose_commit(self, statement: str) -> Trap:
        return self._set(Trap(statement, QUERY, lambda session, _: session.cut()))

    def lose_reply_to_commit(self, statement: str) -> Trap:
        def handle(session: Session, commit: bytes) -> None:
            session.withheld = b""
            session.server.sendall(commit)
            wait_until(lambda: b"COMMIT" in session.withheld, "the server to commit")
            session.cut()

        return self._set(Trap(statement, QUERY, handle))

    def delay_reply_to_commit(self, statement: str, gate: Gate) -> Trap:
        def handle(session: Session, commit: bytes) -> None:
            session.withheld = b""
            session.server.sendall(commit)
            # A commit ends with its tag, then "ready, and in no transaction".
            wait_until(lambda: session.withheld.endswith(b"Z\0\0\0\5I"), "the server to commit")
            gate.pass_through()
            withheld, session.withheld = session.withheld, None
            session.node.sendall(withheld)

        return self._set(Trap(statement, QUERY, handle))

    def delay(self, statement: str, gate: Gate) -> Trap:
        def handle(session: Session, message: bytes) -> None:
            gate.pass_through()
            session.server.sendall(message)

        return self._set(Trap(statement, PARSE, handle))

    def fall_silent_within(self, statement: str) -> Trap:
        """Passes on half of its values and no more, not even a close, as when a machine dies."""

        def handle(session: Session, values: bytes) -> None:
            session.server.sendall(values[: len(values) // 2])
            trap.sprung.set()
            self._closed.wait()

        trap = Trap(statement, BIND, handle)
        return self._set(trap)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self._flowing.set()
        self._closed.set()

    def _set(self, trap: Trap) -> Trap:
        self._trap = trap
        return trap

    def _take_trap(self, message: bytes) -> Trap | None:
        with self._lock:
            if self._trap and self._trap.statement.encode() in message:
                trap, self._trap = self._trap, None
                return trap
        return None

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                node, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[node], daemon=True).start()

    def _serve(self, node: socket.socket) -> None:
        address = ("127.0.0.1", self._server_port)
        with node, contextlib.suppress(OSError), socket.create_connection(address) as server:
            session = Session(node, server)
            with self._lock:
                if self._is_cut:
                    return
                self._sessions.append(session)
            threading.Thread(target=self._pass_replies, args=[session], daemon=True).start()
            try:
                self._pass_requests(session)
            finally:
                session.cut()

    def _pass_requests(self, session: Session) -> None:
        trap = None
        for message in session.requests():
            self._flowing.wait()
            trap = trap or self._take_trap(message)
            if trap and message.startswith(trap.message_type):
                trap.handle(session, message)
                trap.sprung.set()
                trap = None
            else:
                session.server.sendall(message)

    def _pass_replies(self, session: Session) -> None:
        with contextlib.suppress(OSError):
            while data := session.server.recv(65536):
                self._flowing.wait()
                if session.withheld is None:
                    session.node.sendall(data)
                else:
                    session.withheld += data
        session.cut()
