"""Following a call that moves on without its caller."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import httpx

from support.clients import Client, Connection, ok
from support.provider import Provider
from support.server import Server
from support.waiting import Gate, wait_until

ASYNC = {"prefer": "respond-async"}


def wait_for(server: Server, call_id: str, condition: Callable[[dict], object]) -> dict:
    """The call as it was when it met the condition."""
    operator = server.operator
    return wait_until(
        lambda: condition(call := operator.call(call_id)) and call, f"{call_id} to move on"
    )


def wait_for_state(server: Server, call_id: str, state: str) -> dict:
    return wait_for(server, call_id, lambda call: call["state"] == state)


def history(call: dict, event: str) -> list[dict]:
    return [entry for entry in call["history"] if entry["event"] == event]


def announced(server: Server, prefix: str = "call.") -> list[str]:
    """The types of the events so far, oldest first."""
    return [it["type"] for it in server.operator.events() if it["type"].startswith(prefix)]


def at(timestamp: str) -> datetime:
    return datetime.fromisoformat(timestamp)


def wait_until_past(moment: datetime) -> None:
    wait_until(lambda: datetime.now(UTC) > moment, f"{moment} to pass")


def restart_with(server: Server, old: str, new: str) -> None:
    """Kills the server, and starts it with one piece of its configuration replaced."""
    config = server.config_file.read_text()
    assert old in config
    server.config_file.write_text(config.replace(old, new))
    server.crash_and_restart()


def revoke(server: Server, name: str) -> None:
    keys = ok(server.operator.get("/v1/keys"))["data"]
    [key] = [key for key in keys if key["name"] == name]
    assert server.operator.delete(f"/v1/keys/{key['id']}").is_success


def pause(server: Server, upstream: str = "acme") -> dict:
    return ok(server.operator.post(f"/v1/upstreams/{upstream}/pause"))


def resume(server: Server, upstream: str = "acme") -> dict:
    return ok(server.operator.post(f"/v1/upstreams/{upstream}/resume"))


def approve(client: httpx.Client, call_id: str, confirm: str | None = None) -> httpx.Response:
    """Approves the call as it stands, unless given an earlier `confirm`."""
    path = f"/v1/calls/{call_id}"
    confirm = confirm or ok(client.get(path))["approval"]["confirm"]
    return client.post(f"{path}/approve", json={"confirm": confirm})


def deny(client: httpx.Client, call_id: str, reason: str = "not this one") -> httpx.Response:
    return client.post(f"/v1/calls/{call_id}/deny", json={"reason": reason})


def buy_when_possible(client: Client, key: str = "k", **options: Any) -> httpx.Response:
    """Repeats a call while it gets 503, as an SDK would."""

    def try_once() -> httpx.Response | None:
        reply = client.buy(key, **options)
        return None if reply.status_code == 503 else reply

    return wait_until(try_once, "service to return")


def wait_for_service(server: Server) -> None:
    """Until the server both writes and reads again."""

    def is_back() -> bool:
        operator = server.operator
        return operator.post("/v1/resume").is_success and operator.get("/v1/calls").is_success

    wait_until(is_back, "service to return")


def hold_at_provider(
    server: Server, provider: Provider, key: str = "k", body: bytes | None = None, **options: Any
) -> tuple[Connection, Gate]:
    """Starts a call, and returns once the provider has it and is holding back its answer."""
    gate = provider.hold_next_reply(body)
    caller = server.caller.start_buying(key, **options)
    gate.wait_until_reached()
    return caller, gate


def wait_for_empty_outbox(server: Server) -> None:
    wait_until(lambda: not server.outbox(), "the outbox to be entered")
