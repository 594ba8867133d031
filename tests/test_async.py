"""`Prefer: respond-async`: accepted durably, sent by atmost, read by polling or by event."""

import json

import pytest

from support.clients import PAID_PATH, assert_problem, call_id, is_replay, ok
from support.credits import Account
from support.following import (
    ASYNC,
    announced,
    approve,
    deny,
    history,
    pause,
    restart_with,
    resume,
    revoke,
    wait_for_state,
)
from support.idempotent import Idempotent
from support.provider import Drop, Stream, event, refusal
from support.server import route, upstream
from support.waiting import wait_until


def submit(client, key="k", headers=None, **options):
    """Returns the id of the accepted call."""
    return ok(client.buy(key, headers=ASYNC | (headers or {}), **options), 202)["id"]


class TestAccepting:
    def test_the_caller_does_not_wait_and_polls_for_the_answer(self, server, provider):
        gate = provider.hold_next_reply()

        reply = server.caller.buy(headers=ASYNC)

        call = ok(reply, 202)
        assert (call["id"], call["state"]) == (call_id(reply), "preparing")
        assert reply.headers["preference-applied"] == "respond-async"
        location = reply.headers["location"]
        gate.wait_until_reached()
        assert ok(server.caller.get(location))["state"] == "submitting"
        gate.open()
        wait_for_state(server, call["id"], "completed")
        assert ok(server.caller.get(f"{location}/response")) == {"charge": 1}
        [raised] = server.operator.events()
        assert (raised["type"], raised["data"]["call"]) == ("call.completed", call["id"])

    def test_the_provider_gets_the_request_without_the_preference(self, server, provider):
        body = b"x" * 600_000
        headers = {"prefer": "return=minimal, Respond-Async", "x-version": "7"}

        call = submit(server.caller, path=f"{PAID_PATH}?a=1", content=body, headers=headers)

        reference = wait_for_state(server, call, "completed")["reference"]
        [sent] = provider.requests
        assert (sent.target, sent.body) == ("/v1/buy?a=1", body)
        assert (sent.headers["prefer"], sent.headers["x-version"]) == ("return=minimal", "7")
        assert sent.headers["idempotency-key"] == reference

    def test_a_header_is_never_dropped_in_silence(self, server, provider):
        reply = server.caller.buy(headers=ASYNC | {"x-merchant-key": "m-1"})

        if reply.status_code == 202:
            provider.wait_for_requests(1)
            assert provider.requests[0].headers["x-merchant-key"] == "m-1"
        else:
            assert "x-merchant-key" in assert_problem(reply, 400, "invalid_request")["message"]

    def test_duplicates_of_either_kind_are_one_call(self, server, provider, background):
        caller = server.caller
        submissions = [background(submit, caller) for _ in range(16)]

        [call] = {submission.result() for submission in submissions}

        wait_for_state(server, call, "completed")
        assert ok(caller.buy(headers=ASYNC), 202)["state"] == "completed"
        assert is_replay(caller.buy())
        assert len(provider.requests) == 1

    def test_a_bad_request_is_refused_at_once(self, server, provider):
        submit(server.caller)

        assert_problem(server.caller.buy(None, headers=ASYNC), 400, "key_required")
        assert_problem(server.caller.buy(json={}, headers=ASYNC), 422, "key_reused")
        assert len(server.operator.calls()) == 1

    def test_the_event_comes_even_if_a_waiting_duplicate_sends_the_call(self, server, provider):
        pause(server)
        submit(server.caller)
        resume(server)

        assert ok(server.caller.buy()) == {"charge": 1}

        assert announced(server) == ["call.completed"]


class TestOutcomes:
    def test_a_stream_is_stored_whole(self, server, provider):
        provider.script(Stream([event("one"), event("two")]))

        call = wait_for_state(server, submit(server.caller), "completed")

        answer = server.caller.get(f"/v1/calls/{call['id']}/response")
        assert answer.content == event("one") + event("two")

    def test_a_refused_call_fails_and_goes_again_when_asked(self, server, provider):
        provider.script(refusal(429))
        call = submit(server.caller)
        wait_for_state(server, call, "failed")
        refused = ok(server.caller.get(f"/v1/calls/{call}/attempts/1/response"))
        assert refused == refusal(429).body

        assert submit(server.caller) == call

        assert len(wait_for_state(server, call, "completed")["attempts"]) == 2
        assert announced(server) == ["call.failed", "call.completed"]

    def test_an_unreachable_provider_fails_the_call(self, serve, offline_provider):
        server = serve(upstream(offline_provider.url))

        wait_for_state(server, submit(server.caller), "failed")

        assert announced(server) == ["call.failed"]

    def test_doubt_is_announced_and_nothing_is_sent_again(self, server, provider):
        provider.script(Drop())

        wait_for_state(server, submit(server.caller), "ambiguous")

        assert_problem(server.caller.buy(headers=ASYNC), 424, "ambiguous")
        assert_problem(server.caller.buy("another", headers=ASYNC), 424, "blocked")
        assert announced(server) == ["call.ambiguous"]
        assert len(provider.requests) == 1

    def test_a_lost_reply_is_recovered(self, gateway, provider):
        server = gateway('recovery = { kind = "idempotent", window = "24h" }')
        provider.default = bank = Idempotent()
        provider.script(bank.losing_reply())

        wait_for_state(server, submit(server.caller), "completed")

        assert len(bank.runs) == 1
        assert announced(server) == ["call.completed"]


class TestWaiting:
    def test_a_crash_resumes_the_unsent_and_doubts_the_sent(self, gateway, provider):
        server = gateway("max_concurrency = 1")
        gate = provider.hold_next_reply()
        sent = submit(server.caller, "sent", json={"order": 0})
        gate.wait_until_reached()
        unsent = [submit(server.caller, f"k{it}", json={"order": it}) for it in range(1, 20)]

        server.crash_and_restart()

        for call in unsent:
            wait_for_state(server, call, "completed")
        assert server.operator.call(sent)["state"] == "ambiguous"
        assert sorted(json.loads(it.body)["order"] for it in provider.requests) == list(range(20))

    def test_a_deploy_leaves_nothing_in_doubt(self, gateway, provider):
        server = gateway("max_concurrency = 1")
        gate = provider.hold_next_reply()
        calls = [submit(server.caller, f"k{it}", json={"order": it}) for it in range(3)]
        gate.wait_until_reached()

        server.terminate()
        gate.open()
        assert server.wait_for_exit() == 0
        server.start()

        for call in calls:
            wait_for_state(server, call, "completed")
        assert provider.charges == 3

    def test_a_call_waits_out_a_pause(self, server, provider):
        pause(server)
        call = submit(server.caller)
        server.crash_and_restart()
        assert provider.requests == []

        resume(server)

        assert len(wait_for_state(server, call, "completed")["attempts"]) == 1

    def test_only_an_operator_can_withdraw_it(self, server, provider):
        pause(server)
        call = submit(server.caller)

        assert deny(server.new_client("approver"), call).is_client_error
        assert ok(deny(server.operator, call))["state"] == "denied"

        resume(server)
        wait_for_state(server, submit(server.caller, "later", json={}), "completed")
        assert len(provider.requests) == 1
        assert announced(server) == ["call.failed", "call.completed"]

    @pytest.mark.parametrize("why", ["revoked", "erased", "route is gone"])
    def test_a_call_that_can_no_longer_be_sent_fails(self, gateway, provider, why):
        server = gateway(route("/v1/buy"))
        pause(server)
        call = submit(server.new_client(name="leaver"))

        if why == "revoked":
            revoke(server, "leaver")
        elif why == "erased":
            ok(server.operator.delete(f"/v1/calls/{call}/response"))
        else:
            restart_with(server, "/v1/buy", "/v1/other")
        resume(server)

        assert why in history(wait_for_state(server, call, "failed"), "not_sent")[0]["reason"]
        assert announced(server) == ["call.failed"]
        assert provider.requests == []

    def test_a_new_approval_rule_reaches_a_waiting_call(self, server, provider):
        pause(server)
        call = submit(server.caller)

        restart_with(server, "pause_after", "approval = true\npause_after")
        resume(server)

        wait_for_state(server, call, "awaiting_approval")
        assert provider.requests == []
        ok(approve(server.operator, call))
        wait_for_state(server, call, "completed")


class TestCredits:
    @pytest.fixture
    def server(self, gateway):
        return gateway('price = "3"')

    def test_credit_is_held_from_the_send(self, server, provider):
        ann = Account(server)
        ann.fund("10")
        gate = provider.hold_next_reply()
        pause(server)

        call = submit(server.caller, headers=ann.pays)

        assert ann.balance() == {"available": "10"}
        resume(server)
        gate.wait_until_reached()
        assert ann.balance() == {"available": "7", "processing": "3"}
        gate.open()
        assert wait_for_state(server, call, "completed")["charged"] == "3"
        assert ann.balance() == {"available": "7"}

    def test_a_caller_without_credit_hears_so_at_once(self, server, ann):
        ann.fund("2")

        assert_problem(server.caller.buy(headers=ASYNC | ann.pays), 402, "insufficient_credit")
        assert server.operator.calls() == []

    def test_a_queue_never_spends_more_than_there_is(self, server, provider, ann):
        ann.fund("7")
        pause(server)
        for number in range(5):
            submit(server.caller, f"k{number}", ann.pays, json={"order": number})

        resume(server)

        wait_until(lambda: len(announced(server)) == 5, "every call to end")
        assert sorted(announced(server)) == ["call.completed"] * 2 + ["call.failed"] * 3
        assert (provider.charges, ann.balance()) == (2, {"available": "1"})
