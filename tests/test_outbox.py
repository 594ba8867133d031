"""An answer that the store cannot take is put on the node's disk, given out, and entered later."""

import pytest

from support.clients import assert_problem, is_replay, ok
from support.credits import Account
from support.following import announced, buy_when_possible, hold_at_provider, wait_for_empty_outbox
from support.provider import Reply, Stream, event
from support.server import PROVIDER_KEY
from support.waiting import Gate

SIZES = pytest.mark.parametrize("size", [10, 3_000_000], ids=["small", "chunked"])


def crash_with_answer_in_outbox(server, caller, gate):
    """Returns what the caller was given."""
    with server.store.stall():
        gate.open()
        reply = caller.reply()
        server.kill()
        server.store.abandon_waiting_writes()
    return reply


@SIZES
def test_the_caller_is_answered_and_the_store_catches_up(server, provider, size):
    answer = b"x" * size
    caller, gate = hold_at_provider(server, provider, body=answer)

    with server.store.stall():
        gate.open()
        reply = caller.reply()
        assert (reply.content, reply.headers["atmost-state"]) == (answer, "completed")
        assert len(server.outbox()) == 1
        assert server.operator.only_call()["state"] == "submitting"
        assert ok(server.caller.buy(), 503)["error"]["code"] in ("not_sent", "store_unavailable")

    wait_for_empty_outbox(server)
    replay = buy_when_possible(server.caller)
    assert (replay.content, is_replay(replay)) == (answer, True)
    assert provider.charges == 1


def test_a_stream_ends_cleanly(server, provider):
    gate = Gate()
    provider.script(Stream([event("one"), gate, event("two")]))

    with server.caller.buy_stream() as stream, server.store.stall():
        gate.open()
        assert stream.read_to_end() == event("one") + event("two")

    assert not stream.aborted
    assert buy_when_possible(server.caller).content == event("one") + event("two")


@SIZES
def test_after_a_crash_it_is_entered_before_any_call_is_judged(gateway, provider, size):
    server = gateway('price = "5"')
    ann = Account(server)
    ann.fund("20")
    answer = b"x" * size
    held = hold_at_provider(server, provider, body=answer, headers=ann.pays)
    assert crash_with_answer_in_outbox(server, *held).content == answer

    server.start()

    assert ann.buy().content == answer
    assert ann.balance() == {"available": "15"}
    assert announced(server) == server.outbox() == []
    assert provider.charges == 1


@pytest.mark.parametrize(
    ("status", "given", "state"), [(429, 429, "failed"), (500, 424, "ambiguous")]
)
def test_other_outcomes_keep_their_meaning(server, provider, status, given, state):
    gate = Gate()
    provider.script(Reply(b"the provider's words", status, gate=gate))
    caller = server.caller.start_buying()
    gate.wait_until_reached()
    assert crash_with_answer_in_outbox(server, caller, gate).status_code == given

    server.start()

    call = server.operator.only_call()
    evidence = server.operator.get(f"/v1/calls/{call['id']}/attempts/1/response")
    assert (call["state"], evidence.content) == (state, b"the provider's words")


def test_entering_a_file_twice_charges_once(gateway, provider):
    server = gateway('price = "5"')
    ann = Account(server)
    ann.fund("20")
    crash_with_answer_in_outbox(server, *hold_at_provider(server, provider, headers=ann.pays))
    [file] = server.outbox()
    content = file.read_bytes()
    server.start()
    entries = ann.entries()

    file.write_bytes(content)
    server.crash_and_restart()

    assert ann.entries() == entries
    assert ok(ann.buy()) == {"charge": 1}
    assert server.outbox() == []


def test_a_file_is_private_and_holds_no_credential(server, provider):
    crash_with_answer_in_outbox(server, *hold_at_provider(server, provider))

    [file] = server.outbox()

    assert file.stat().st_mode & 0o077 == 0
    assert not server.store.holds(PROVIDER_KEY)
    assert not server.store.holds(server.caller.token)


def test_a_file_for_a_call_that_the_store_does_not_know_is_kept(server, provider):
    crash_with_answer_in_outbox(server, *hold_at_provider(server, provider, body=b"paid for"))
    server.store.remove("calls")

    server.start()

    [kept] = server.outbox()
    assert kept.read_bytes().endswith(b"paid for")
    assert kept.name in server.log


def test_a_damaged_file_stops_the_start_and_is_named(server, provider):
    crash_with_answer_in_outbox(server, *hold_at_provider(server, provider))
    [file] = server.outbox()
    file.write_bytes(file.read_bytes()[:20])

    assert file.name in server.refuse_to_start()

    file.unlink()
    server.start()
    assert_problem(server.caller.buy(), 424, "ambiguous")


def test_a_damaged_account_does_not_cost_the_answer(gateway, provider):
    server = gateway('price = "5"')
    ann = Account(server)
    ann.fund("20")
    caller, gate = hold_at_provider(server, provider, body=b"a paid answer", headers=ann.pays)
    server.store.alter("accounts", {"lots": "unreadable"})

    gate.open()

    caller.reply()
    assert server.store.holds("a paid answer")


def test_a_stopping_server_leaves_it_for_the_next_start(server, provider):
    caller, gate = hold_at_provider(server, provider)

    with server.store.stall():
        gate.open()
        assert ok(caller.reply()) == {"charge": 1}
        server.terminate()
        assert server.wait_for_exit() == 0
        server.store.abandon_waiting_writes()

    assert len(server.outbox()) == 1
    server.start()
    assert ok(server.caller.buy()) == {"charge": 1}
