"""A provider's own idempotency, as a behaviour of `Provider`."""

import socket
import threading
from dataclasses import dataclass

from support.provider import Reply, Request
from support.waiting import Gate


class Idempotent:
    """Runs each reference once, and repeats its answer. `runs` takes the place of `charges`."""

    billed = False

    def __init__(self) -> None:
        self.runs: dict[str, dict] = {}
        self._lock = threading.Lock()

    def run(self, request: Request) -> Reply:
        reference = request.headers["idempotency-key"]
        with self._lock:
            headers = {"idempotent-replayed": "true"} if reference in self.runs else {}
            answer = self.runs.setdefault(reference, {"run": len(self.runs) + 1})
        return Reply(answer, headers=headers)

    def play(self, connection: socket.socket, request: Request, charge: int) -> bool:
        return self.run(request).play(connection, request, charge)

    def losing_reply(self, gate: Gate | None = None) -> "LostReply":
        return LostReply(self, gate)


@dataclass
class LostReply:
    """Runs the request, stops at the gate if there is one, and closes the connection."""

    provider: Idempotent
    gate: Gate | None
    billed: bool = False

    def play(self, connection: socket.socket, request: Request, charge: int) -> bool:
        self.provider.run(request)
        if self.gate:
            self.gate.pass_through()
        return False
