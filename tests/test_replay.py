"""A call is bought once, outlives its caller, and is shared by everyone who repeats it."""

import pytest

from support.clients import assert_problem, call_id, is_replay, ok
from support.provider import Drop, Reply, refusal
from support.waiting import Gate


def test_a_repeat_gets_the_stored_status_headers_and_bytes(server, provider):
    body = b'{ "b":1.50,\n "a" : "\xff" }'
    provider.script(Reply(body, 201, {"content-type": "application/x-odd", "x-cost": "7"}))

    first, second = server.caller.buy(), server.caller.buy()

    for reply in first, second:
        assert (reply.status_code, reply.content) == (201, body)
        assert reply.headers["content-type"] == "application/x-odd"
        assert reply.headers["x-cost"] == "7"
        assert reply.headers["atmost-state"] == "completed"
        assert reply.headers["atmost-generation"] == "0"
    assert (is_replay(first), is_replay(second)) == (False, True)
    assert call_id(first) == call_id(second)
    assert provider.charges == 1


def test_an_empty_answer_is_replayed(server, provider):
    provider.script(Reply(b"", 204))

    replies = [server.caller.buy(), server.caller.buy()]

    assert [(reply.status_code, reply.content) for reply in replies] == [(204, b"")] * 2
    assert provider.charges == 1


def test_a_replay_needs_no_provider(server, provider):
    answer = ok(server.caller.buy())
    provider.close()

    assert ok(server.caller.buy()) == answer


def test_a_call_outlives_its_caller(server, provider):
    gate = provider.hold_next_reply({"text": "worth keeping"})
    impatient = server.caller.start_buying()
    gate.wait_until_reached()
    impatient.hang_up()

    gate.open()
    server.caller.wait_for_call("completed")

    assert ok(server.caller.buy()) == {"text": "worth keeping"}
    assert provider.charges == 1


def test_a_hundred_duplicates_share_one_purchase(server, provider):
    gate = provider.hold_next_reply()
    callers = [server.caller.start_buying() for _ in range(100)]
    gate.wait_until_reached()
    assert server.caller.only_call()["state"] == "submitting"

    gate.open()
    replies = [caller.reply() for caller in callers]

    assert [ok(reply) for reply in replies] == [{"charge": 1}] * 100
    assert len({call_id(reply) for reply in replies}) == 1
    assert sum(not is_replay(reply) for reply in replies) == 1
    assert len(provider.requests) == 1


def test_racing_callers_pay_once_for_each_key(server, provider, background):
    caller = server.caller
    keys = [f"key-{number % 40}" for number in range(200)]

    purchases = [(key, background(caller.buy, key)) for key in keys]
    answers = {(key, ok(purchase.result())["charge"]) for key, purchase in purchases}

    assert len(answers) == len({charge for _, charge in answers}) == provider.charges == 40


def test_duplicates_of_a_call_that_turns_ambiguous_are_all_told_so(server, provider):
    gate = Gate()
    provider.script(Reply(status=502, gate=gate))
    callers = [server.caller.start_buying() for _ in range(10)]
    gate.wait_until_reached()

    gate.open()

    for caller in callers:
        assert_problem(caller.reply(), 424, "ambiguous")
    assert provider.charges == 1


def test_duplicates_of_a_refused_call_pay_at_most_once_between_them(server, provider):
    gate = Gate()
    provider.script(Reply(status=429, billed=False, gate=gate))
    callers = [server.caller.start_buying() for _ in range(10)]
    gate.wait_until_reached()

    gate.open()

    assert {caller.reply().status_code for caller in callers} <= {200, 429}
    assert ok(server.caller.buy()) == {"charge": 1}
    assert provider.charges == 1


def test_a_duplicate_that_runs_out_of_patience_is_told_to_come_back(gateway, provider):
    server = gateway('wait = "50ms"')
    gate = provider.hold_next_reply()
    first = server.caller.start_buying()
    gate.wait_until_reached()

    duplicate = server.caller.buy()
    gate.open()

    assert assert_problem(duplicate, 409, "in_flight")["call"] == call_id(first.reply())
    assert int(duplicate.headers["retry-after"]) > 0
    assert duplicate.headers.get("x-should-retry") != "false"
    assert provider.charges == 1


@pytest.mark.parametrize(
    "outcome", [Reply(), refusal(429), Drop()], ids=["paid", "refused", "lost"]
)
def test_every_reply_names_its_call_and_state(server, provider, outcome):
    provider.script(outcome)

    reply = server.caller.buy()

    call = server.caller.only_call()
    assert (call_id(reply), reply.headers["atmost-state"]) == (call["id"], call["state"])
