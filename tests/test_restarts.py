"""Crashes, deploys and a full disk."""

import shutil
from collections import Counter

import httpx
import pytest

from support.clients import assert_problem, ok
from support.provider import Drop, Stream, event, refusal
from support.waiting import Gate, wait_until


def is_taking_calls(server):
    try:
        return server.client(None).get("/healthz").is_success
    except httpx.TransportError:
        return False


class TestCrash:
    def test_settled_calls_keep_their_state(self, server, provider):
        provider.script(refusal(429), Drop())
        for key in ("failed", "ambiguous", "completed"):
            server.caller.buy(key, json={"order": key})
        before = server.operator.calls()

        server.crash_and_restart()

        assert server.operator.calls() == before
        assert ok(server.caller.buy("completed", json={"order": "completed"})) == {"charge": 2}
        assert_problem(server.caller.buy("new", json={"order": "ambiguous"}), 424, "blocked")

    def test_a_call_that_was_sent_becomes_ambiguous(self, server, provider):
        gate = provider.hold_next_reply()
        caller = server.caller.start_buying()
        gate.wait_until_reached()

        server.crash_and_restart()

        assert caller.read_until_closed() == b""
        assert server.operator.only_call()["state"] == "ambiguous"
        assert_problem(server.caller.buy(), 424, "ambiguous")
        assert_problem(server.caller.buy("another"), 424, "blocked")
        assert provider.charges == 1

    def test_a_stream_that_was_under_way_becomes_ambiguous(self, server, provider):
        provider.script(Stream([event("one"), Gate()]))

        with server.caller.buy_stream() as stream:
            stream.read_until(event("one"))
            server.crash_and_restart()
            stream.read_to_end()

        assert stream.aborted
        assert_problem(server.caller.buy(), 424, "ambiguous")

    def test_a_call_that_was_still_queued_can_be_sent(self, gateway, provider):
        server = gateway("max_concurrency = 1")
        gate = provider.hold_next_reply()
        running = server.caller.start_buying("running", json={"order": 1})
        gate.wait_until_reached()
        queued = server.caller.start_buying("queued", json={"order": 2})
        server.operator.calls()

        server.crash_and_restart()

        assert running.read_until_closed() == queued.read_until_closed() == b""
        assert server.operator.only_call(state="ambiguous")["key"] == "running"
        assert ok(server.caller.buy("queued", json={"order": 2})) == {"charge": 2}

    def test_under_load_nothing_is_bought_twice_and_no_delivered_answer_is_lost(
        self, server, provider, background
    ):
        caller = server.caller
        keys = [f"key-{number}" for number in range(300)]

        def buy(key):
            try:
                return caller.buy(key, json={"order": key})
            except httpx.TransportError:
                return None

        purchases = [background(buy, key) for key in keys]
        provider.wait_for_requests(50)
        server.kill()
        before = [purchase.result() for purchase in purchases]
        server.start()
        after = [buy(key) for key in keys]

        assert set(Counter(request.body for request in provider.requests).values()) == {1}
        assert {reply.status_code for reply in after} <= {200, 424}
        for delivered, repeat in zip(before, after, strict=True):
            assert delivered is None or ok(delivered) == ok(repeat)
        assert server.operator.calls(state="submitting") == []

    @pytest.mark.sqlite
    def test_a_call_the_store_forgot_keeps_its_reference(self, server, provider):
        server.kill()
        backup = shutil.copytree(server.store.data, server.folder / "backup")
        server.start()
        server.caller.buy()
        server.kill()
        shutil.rmtree(server.store.data)
        backup.rename(server.store.data)
        server.start()

        server.caller.buy()

        first, second = (request.headers["idempotency-key"] for request in provider.requests)
        assert first == second


class TestSigterm:
    def test_an_idle_server_exits_cleanly_despite_open_connections(self, server):
        with httpx.Client(verify=False) as kept_alive:
            kept_alive.get(f"{server.url}/healthz")
            server.terminate()

            assert server.wait_for_exit() == 0

    def test_running_calls_finish_and_new_ones_are_not_sent(self, server, provider):
        gate = provider.hold_next_reply()
        running = server.caller.start_buying("running")
        gate.wait_until_reached()
        headers = {"idempotency-key": "late", "content-length": "1"}
        late = server.caller.start_request("/to/acme/v1/buy", headers)
        server.operator.calls()

        server.terminate()
        wait_until(lambda: not is_taking_calls(server), "the drain to begin")
        late.write(b"x")

        assert_problem(late.reply(), 503, "not_sent")
        gate.open()
        assert ok(running.reply()) == {"charge": 1}
        assert server.wait_for_exit() == 0
        assert provider.charges == 1

    def test_a_call_whose_caller_left_finishes_too(self, server, provider):
        gate = provider.hold_next_reply()
        caller = server.caller.start_buying()
        gate.wait_until_reached()
        caller.hang_up()

        server.terminate()
        wait_until(lambda: not is_taking_calls(server), "the drain to begin")
        gate.open()

        assert server.wait_for_exit() == 0
        server.start()
        assert ok(server.caller.buy()) == {"charge": 1}

    def test_a_stream_finishes(self, server, provider):
        gate = Gate()
        provider.script(Stream([event("one"), gate, event("two")]))

        with server.caller.buy_stream() as stream:
            server.terminate()
            wait_until(lambda: not is_taking_calls(server), "the drain to begin")
            gate.open()
            assert stream.read_to_end() == event("one") + event("two")

        assert not stream.aborted
        assert server.wait_for_exit() == 0


class TestFullDisk:
    @pytest.mark.parametrize("size", [10, 3_000_000], ids=["small", "spooled"])
    def test_nothing_is_sent_until_there_is_room(self, server, provider, size):
        body = b"x" * size
        server.fill_disk()

        refused = ok(server.caller.buy(content=body), 503)

        assert refused["error"]["code"] in ("not_sent", "store_unavailable")
        assert provider.requests == []
        server.free_disk()
        assert ok(server.caller.buy(content=body)) == {"charge": 1}

    def test_stored_answers_are_still_replayed(self, server):
        answer = ok(server.caller.buy())

        server.fill_disk()

        assert ok(server.caller.buy()) == answer

    def test_a_verdict_that_cannot_be_stored_is_not_acknowledged(self, server, provider):
        provider.script(Drop())
        server.caller.buy()
        call = server.operator.only_call()["id"]
        server.fill_disk()

        assert_problem(server.operator.resolve(call, "not_billed"), 503, "store_unavailable")

        server.free_disk()
        assert_problem(server.caller.buy(), 424, "ambiguous")

    def test_an_answer_that_arrives_meanwhile_is_kept(self, server, provider):
        gate = provider.hold_next_reply()
        caller = server.caller.start_buying()
        gate.wait_until_reached()
        server.fill_disk()

        gate.open()

        assert_problem(caller.reply(), 503, "store_unavailable")
        server.free_disk()
        server.operator.wait_for_call("completed")
        assert ok(server.caller.buy()) == {"charge": 1}
        assert provider.charges == 1

    def test_a_caller_told_to_repeat_does_not_pay_twice_without_a_key(self, gateway, provider):
        server = gateway('identity = "inferred"')
        gate = provider.hold_next_reply()
        caller = server.caller.start_buying(None)
        gate.wait_until_reached()
        server.fill_disk()
        gate.open()
        assert_problem(caller.reply(), 503, "store_unavailable")

        server.free_disk()

        # The repeat races the stored answer on purpose.
        answer = wait_until(lambda: server.caller.buy(None).json().get("charge"), "an answer")
        assert answer == provider.charges == 1
