"""Load for the crash storm. The provider and the callers each keep their own record of it."""

import contextlib
import http.client
import itertools
import json
import random
import socket
import threading
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from decimal import Decimal

from support.provider import Reply, Request, Stream, event, refusal
from support.server import Server, route
from support.waiting import PATIENCE_SECONDS, Gate, wait_until

CALLERS = 8
ACCOUNTS = ["ann", "bob", "cy"]
DONE = event("[DONE]")
ROUTES = "".join(
    [
        route("/v1/free"),
        route("/v1/fixed", 'price = "3"'),
        route(
            "/v1/stream",
            'stream_end = ["[DONE]"]\n'
            'price = { hold = "20", rates = [{ usage = "/usage/tokens", each = "0.01" }] }',
        ),
    ]
)


@dataclass
class Purchase:
    key: str
    route: str
    account: str | None
    tokens: int
    is_async: bool
    # What its callers were told.
    answers: set[bytes] = field(default_factory=set)
    call_ids: set[str] = field(default_factory=set)

    @property
    def hold(self) -> Decimal:
        return Decimal({"free": 0, "fixed": 3, "stream": 20}[self.route])

    @property
    def cost(self) -> Decimal:
        return self.tokens * Decimal("0.01") if self.route == "stream" else self.hold


@dataclass
class TopUp:
    order: str
    account: str
    amount: Decimal


class Till:
    """A provider's behaviour: it runs whatever it is sent, and never answers alike twice."""

    billed = False

    def __init__(self, seed: int) -> None:
        self.executions: dict[str, list[bytes]] = defaultdict(list)
        self.unanswered: set[str] = set()
        self.held_key: str | None = None
        self._seed = seed
        self._refused: set[str] = set()
        self._serials = itertools.count()
        self._gate: Gate | None = None
        self._lock = threading.Lock()

    def hold_next_answer(self) -> Gate:
        """Returns once a call has run, with its answer held back."""
        self._gate = gate = Gate()
        gate.wait_until_reached()
        return gate

    def play(self, connection: socket.socket, request: Request, charge: int) -> bool:
        order = json.loads(request.body)
        key = order["key"]
        chance = random.Random(f"{self._seed} {key}")
        if chance.random() < 0.05 and key not in self._refused:
            self._refused.add(key)
            return refusal(429).play(connection, request, charge)

        # A few answers are large enough to be stored in pieces, over several commits.
        text = "x" * (600_000 if chance.random() < 0.004 else chance.randrange(500))
        answer = {"key": key, "serial": next(self._serials), "text": text}
        if request.target == "/v1/stream":
            parts = [event(answer), event({"usage": {"tokens": order["tokens"]}}), DONE]
            reply = Stream([parts[0], Delay(chance.uniform(0, 0.01)), *parts[1:]])
        else:
            parts = [json.dumps(answer).encode()]
            reply = Reply(parts[0])
        with self._lock:
            self.executions[key].append(b"".join(parts))
            self.unanswered.add(key)
            gate, self._gate = self._gate, None
        try:
            if gate:
                self.held_key = key
                gate.pass_through()
            time.sleep(chance.uniform(0, 0.02))
            return reply.play(connection, request, charge)
        finally:
            self.unanswered.discard(key)


class Delay(Gate):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def pass_through(self) -> None:
        time.sleep(self._seconds)


@dataclass
class Heard:
    status: int
    headers: http.client.HTTPMessage
    body: bytes
    is_whole: bool


class Caller:
    """One kept connection, without httpx, which would use more CPU than the server does."""

    def __init__(self, server: Server) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE_SECONDS)
        self._tokens = {"PUT": server.operator.token, "POST": server.caller.token}

    def buy(self, purchase: Purchase, is_async: bool = False) -> Heard | None:
        headers = {"idempotency-key": purchase.key}
        if purchase.account:
            headers["atmost-account"] = purchase.account
        if is_async:
            headers["prefer"] = "respond-async"
        order = {"key": purchase.key, "tokens": purchase.tokens}
        return self._send("POST", f"/to/acme/v1/{purchase.route}", order, headers)

    def top_up(self, top_up: TopUp) -> Heard | None:
        path = f"/v1/accounts/{top_up.account}/orders/{top_up.order}"
        return self._send("PUT", path, {"amount": str(top_up.amount)}, {})

    def close(self) -> None:
        self._connection.close()

    def _send(self, method: str, path: str, body: dict, headers: dict[str, str]) -> Heard | None:
        """Returns as much as arrived."""
        headers["authorization"] = f"Bearer {self._tokens[method]}"
        headers["content-type"] = "application/json"
        heard = None
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            self._connection.request(method, path, json.dumps(body).encode(), headers)
            with self._connection.getresponse() as reply:
                heard = Heard(reply.status, reply.headers, b"", is_whole=False)
                while data := reply.read1():
                    heard.body += data
                heard.is_whole = not reply.length
        if not (heard and heard.is_whole):
            self.close()
        return heard


class Crowd:
    """Callers that buy and top up without pause, and repeat each request until it has an end."""

    def __init__(self, server: Server, seed: int) -> None:
        self.purchases: list[Purchase] = []
        self.top_ups: list[TopUp] = []
        self.heard: Counter[int | str] = Counter()
        self._server = server
        self._seed = seed
        self._is_finishing = self._is_closed = False
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(CALLERS)
        self._callers = [self._pool.submit(self._call, number) for number in range(CALLERS)]

    def wait_to_hear(self, status: int) -> None:
        before = self.heard[status]

        def has_heard() -> bool:
            self._raise_failures()
            return self.heard[status] > before

        wait_until(has_heard, f"a caller to get {status}")

    def finish(self) -> None:
        """Starts nothing new, and waits for every open request to have its end."""
        self._is_finishing = True
        wait_until(lambda: all(it.done() for it in self._callers), "the callers to finish")
        self._raise_failures()

    def close(self) -> None:
        self._is_closed = True
        self._pool.shutdown()

    def _raise_failures(self) -> None:
        for caller in self._callers:
            if caller.done():
                caller.result()

    def _call(self, number: int) -> None:
        chance = random.Random(f"{self._seed} {number}")
        names = (f"{number}-{serial}" for serial in itertools.count())
        put_off: deque[tuple[float, Purchase | TopUp]] = deque()
        with contextlib.closing(Caller(self._server)) as caller:
            while not self._is_closed and (put_off or not self._is_finishing):
                if put_off and (self._is_finishing or put_off[0][0] < time.monotonic()):
                    _, job = put_off.popleft()
                else:
                    job = self._choose(chance, next(names))
                while (status := self._try(caller, job)) in ("cut", 429, 503):
                    if self._is_closed:
                        return
                    time.sleep(0.015)
                # A dead node's call runs until its lease ends. Waiting would stop the load.
                if status == 409:
                    put_off.append((time.monotonic() + 1, job))

    def _choose(self, chance: random.Random, name: str) -> Purchase | TopUp:
        kind, place = chance.random(), chance.random()
        if kind < 0.05:
            top_up = TopUp(name, chance.choice(ACCOUNTS), Decimal(chance.randint(1, 9999)) / 100)
            self.top_ups.append(top_up)
            return top_up
        if kind < 0.25 and self.purchases:
            # A duplicate: mostly of a call that is still running, sometimes of an old one.
            choices = self.purchases[-CALLERS:] if kind < 0.2 else self.purchases
            return choices[int(place * len(choices))]
        route = chance.choice(["free", "fixed", "fixed", "stream"])
        account = None if route == "free" else chance.choice(ACCOUNTS)
        purchase = Purchase(name, route, account, chance.randint(1, 1999), chance.random() < 0.15)
        self.purchases.append(purchase)
        return purchase

    def _try(self, caller: Caller, job: Purchase | TopUp) -> int | str:
        if isinstance(job, TopUp):
            heard, expected = caller.top_up(job), (200, 201, 503)
        else:
            heard, expected = caller.buy(job, job.is_async), (200, 202, 409, 424, 429, 503)
            if heard and heard.status in (200, 202, 424) and "atmost-call" in heard.headers:
                job.call_ids.add(heard.headers["atmost-call"])
            # An SDK acts on a stream's last event, whatever then becomes of the connection.
            if heard and heard.status == 200 and (heard.is_whole or DONE in heard.body):
                job.answers.add(heard.body)
        status = heard.status if heard and heard.is_whole else "cut"
        assert status in ("cut", *expected), (job, heard)
        with self._lock:
            self.heard[status] += 1
        return status
