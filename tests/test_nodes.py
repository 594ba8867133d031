"""Several nodes on one PostgreSQL database keep the promises of one."""

import itertools
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from support.clients import assert_problem, call_id, is_replay, ok, order
from support.credits import Account
from support.following import (
    ASYNC,
    announced,
    buy_when_possible,
    hold_at_provider,
    pause,
    resume,
    revoke,
    wait_for_state,
    wait_until_past,
)
from support.provider import Reply, Stream, event
from support.server import upstream
from support.waiting import Gate, wait_until

pytestmark = pytest.mark.postgres

SHORT_LEASE = 'lease = "3s"\n'
# No test can wait this one out.
LONG_LEASE = 'lease = "1h"\n'
WEBHOOK_SECRET = f"whsec_{'A' * 32}"


@pytest.fixture
def nodes(serve, join, provider):
    def start(settings="", lease=LONG_LEASE):
        first = serve(lease + upstream(provider.url, settings))
        return first, join(first)

    return start


def times_bought(provider):
    return set(Counter(request.body for request in provider.requests).values())


class TestOneStore:
    def test_an_answer_bought_through_one_node_is_replayed_by_the_other(self, nodes, provider):
        a, b = nodes()
        provider.script(Reply(b"x" * 3_000_000))

        bought, replayed = a.caller.buy(), b.caller.buy()

        assert is_replay(replayed)
        assert (replayed.content, call_id(replayed)) == (bought.content, call_id(bought))
        assert provider.charges == 1

    def test_a_duplicate_joins_the_call_that_runs_on_the_other_node(self, nodes, provider):
        a, b = nodes()
        first, gate = hold_at_provider(a, provider)
        duplicate = b.caller.start_buying()
        assert b.operator.only_call()["state"] == "submitting"

        gate.open()

        joined = duplicate.reply()
        assert ok(joined) == ok(first.reply()) == {"charge": 1}
        assert is_replay(joined)

    def test_a_duplicate_of_a_stream_gets_all_of_it(self, nodes, provider):
        a, b = nodes()
        gate = Gate()
        provider.script(Stream([event("one"), gate, event("two")]))

        with a.caller.buy_stream() as stream:
            stream.read_until(event("one"))
            duplicate = b.caller.start_buying()
            gate.open()

            assert stream.read_to_end() == duplicate.reply().content == event("one") + event("two")

    def test_duplicates_that_race_through_both_nodes_are_bought_once(
        self, nodes, provider, background
    ):
        callers = [node.caller for node in nodes()]

        races = [
            [background(caller.buy, f"key-{number}", **order(number)) for caller in callers]
            for number in range(40)
        ]

        for one, other in races:
            assert ok(one.result()) == ok(other.result())
        assert provider.charges == 40

    def test_a_key_revoked_on_one_node_is_refused_by_the_other_at_once(self, nodes, provider):
        a, b = nodes()
        client = b.client(a.new_client(name="leaked").token)
        ok(client.buy())

        revoke(a, "leaked")

        for reply in (client.buy("new"), client.buy(), client.get("/v1/calls")):
            assert_problem(reply, 401, "unauthorized")
        assert provider.charges == 1

    def test_a_pause_on_one_node_stops_the_other_at_once(self, nodes, provider):
        a, b = nodes()
        ok(b.caller.buy("before"))

        pause(a)

        assert "paused" in assert_problem(b.caller.buy(), 503, "not_sent")["message"]
        resume(a)
        assert ok(b.caller.buy()) == {"charge": 2}

    def test_queued_calls_that_fall_due_together_are_each_sent_once(self, nodes, provider):
        a, b = nodes()
        pause(a)
        calls = [ok(a.caller.buy(f"key-{n}", headers=ASYNC, **order(n)), 202) for n in range(30)]

        resume(b)

        for call in calls:
            assert len(wait_for_state(b, call["id"], "completed")["attempts"]) == 1
        assert provider.charges == 30
        assert announced(a) == ["call.completed"] * 30

    def test_each_event_is_delivered_by_one_node(self, nodes, provider):
        a, b = nodes(f'[[webhooks]]\nurl = "{provider.url}"\nsecret = "{WEBHOOK_SECRET}"')

        grants = [("PUT", f"/v1/accounts/ann/orders/o{n}", {"amount": "1"}) for n in range(60)]
        ok(a.operator.batch(grants))

        wait_until(lambda: len(b.operator.deliveries(state="delivered")) == 60, "the deliveries")
        delivered = sorted(request.headers["webhook-id"] for request in provider.requests)
        assert delivered == sorted(raised["id"] for raised in b.operator.events())

    def test_the_feed_does_not_skip_an_event_whose_commit_is_late(
        self, nodes, database, background
    ):
        a, b = nodes()
        Account(a, "first").fund("1")
        [seen] = a.operator.events()

        with database.stall_commits("events", "NEW.doc LIKE '%slow%'"):
            orders = [background(Account(a, "slow").order, "o2", "1")]
            wait_until(lambda: database.waiting() == 1, "the first commit to stall")
            orders.append(background(Account(b, "quick").order, "o3", "1"))
            wait_until(lambda: orders[1].done() or database.waiting() == 2, "the second commit")
            read = [seen, *b.operator.events(after=seen["id"])]
        assert [placed.result().status_code for placed in orders] == [201, 201]
        read += b.operator.events(after=read[-1]["id"])

        assert sorted(it["data"]["account"] for it in read) == ["first", "quick", "slow"]

    def test_a_hot_account_is_never_overdrawn_and_serves_both_nodes(
        self, nodes, provider, background
    ):
        accounts = [Account(node) for node in nodes('price = "1"')]
        accounts[0].fund("100")

        def spend(account, worker):
            names = [f"{worker}-{number}" for number in range(5)]
            bought = [account.buy(name, **order(name)) for name in names]
            return bought + [account.spend(name, "1") for name in names]

        workers = [background(spend, accounts[worker % 2], worker) for worker in range(12)]

        statuses = Counter(reply.status_code for worker in workers for reply in worker.result())
        assert (statuses[200] + statuses[201], statuses[402]) == (100, 20)
        assert provider.charges == statuses[200]
        assert accounts[1].balance() == {}

    def test_batches_that_name_two_accounts_in_opposite_orders_do_not_deadlock(
        self, nodes, background
    ):
        a, b = nodes()

        def grant(node, names, number):
            paths = [f"/v1/accounts/{name}/orders/{name}-{names[0]}-{number}" for name in names]
            return node.operator.batch([("PUT", path, {"amount": "1"}) for path in paths])

        sides = [(a, ["ann", "bob"]), (b, ["bob", "ann"])]
        batches = [background(grant, *side, number) for number in range(20) for side in sides]

        assert {batch.result().status_code for batch in batches} == {200}
        assert Account(a).balance() == Account(b, "bob").balance() == {"available": "40"}


class TestDeadNode:
    def test_its_call_turns_ambiguous_and_is_not_taken_over(self, nodes, provider):
        a, b = nodes('price = "5"', SHORT_LEASE)
        ann = Account(b)
        ann.fund("20")
        hold_at_provider(a, provider, headers=ann.pays)
        duplicate = b.caller.start_buying(headers=ann.pays)

        a.kill()

        assert_problem(duplicate.reply(), 424, "ambiguous")
        assert_problem(ann.buy("another"), 424, "blocked")
        assert ann.balance() == {"available": "15", "processing": "5"}
        assert announced(b) == ["call.ambiguous"]
        assert provider.charges == 1

    def test_the_async_call_that_it_was_sending_is_not_sent_again(self, serve, join, provider):
        a = serve(SHORT_LEASE + upstream(provider.url))
        gate = provider.hold_next_reply()
        call = ok(a.caller.buy(headers=ASYNC), 202)["id"]
        gate.wait_until_reached()
        b = join(a)

        a.kill()

        wait_for_state(b, call, "ambiguous")
        wait_until(lambda: not b.store.database.run("SELECT FROM due WHERE node > 0"), "its claim")
        assert provider.charges == 1

    def test_the_delivery_that_it_had_claimed_is_made_by_the_other(self, serve, join, provider):
        hook = f'[[webhooks]]\nurl = "{provider.url}"\nsecret = "{WEBHOOK_SECRET}"'
        a = serve(SHORT_LEASE + hook)
        gate = provider.hold_next_reply()
        Account(a).fund("1")
        gate.wait_until_reached()
        b = join(a)

        a.kill()

        wait_until(lambda: b.operator.deliveries(state="delivered"), "the delivery")
        assert len({request.headers["webhook-id"] for request in provider.requests}) == 1

    def test_a_restart_judges_its_own_calls_at_once_and_nobody_elses(self, nodes, provider):
        a, b = nodes()
        hold_at_provider(a, provider, "of a", **order("a"))
        running, gate = hold_at_provider(b, provider, "of b", **order("b"))

        a.crash_and_restart()

        assert a.operator.only_call(state="ambiguous")["key"] == "of a"
        assert a.operator.only_call(state="submitting")["key"] == "of b"
        gate.open()
        assert ok(running.reply()) == {"charge": 2}

    def test_a_node_judges_nobody_until_it_has_held_its_own_lease_for_long_enough(
        self, serve, join, provider
    ):
        a = serve(SHORT_LEASE + upstream(provider.url))
        hold_at_provider(a, provider)
        a.kill()
        wait_until_past(datetime.now(UTC) + timedelta(seconds=3))
        a.config_file.write_text(LONG_LEASE + upstream(provider.url))

        b = join(a)

        assert b.operator.only_call()["state"] == "submitting"

    def test_a_long_call_outlives_the_lease(self, nodes, join, provider):
        a, b = nodes(lease=SHORT_LEASE)
        long_call, gate = hold_at_provider(a, provider, "long", **order("long"))
        # This one's end shows that a whole lease has passed, and that the others are judging.
        mortal = join(a)
        hold_at_provider(mortal, provider, "short", **order("short"))
        mortal.kill()

        assert b.operator.wait_for_call("ambiguous")["key"] == "short"

        assert b.operator.only_call(key="long")["state"] == "submitting"
        gate.open()
        assert ok(long_call.reply()) == {"charge": 1}
        assert announced(b) == ["call.ambiguous"]

    def test_under_load_nothing_is_bought_twice_and_no_delivered_answer_is_lost(
        self, nodes, provider, background
    ):
        a, b = nodes(lease=SHORT_LEASE)
        keys = [f"key-{number}" for number in range(100)]
        doomed, survivor = a.caller, b.caller

        purchases = [background(doomed.buy, key, **order(key)) for key in keys]
        provider.wait_for_requests(30)
        a.kill()

        for key, purchase in zip(keys, purchases, strict=True):
            repeat = buy_when_possible(survivor, key, **order(key))
            assert repeat.status_code in (200, 424)
            if not purchase.exception() and purchase.result().is_success:
                assert ok(purchase.result()) == ok(repeat)
        assert times_bought(provider) == {1}

    def test_one_that_dies_in_mid_statement_does_not_hold_its_locks_for_ever(
        self, link, gateway, join, provider
    ):
        a = gateway()
        b = join(a, link.url)
        Account(a).fund("10")
        trap = link.fall_silent_within("INSERT INTO accounts")
        spend = b'{"amount": "1"}'
        headers = {"content-type": "application/json", "content-length": str(len(spend))}
        caller = b.caller.start_request("/v1/accounts/ann/holds/h", headers, spend, method="PUT")
        trap.wait_until_sprung()
        b.kill()
        assert caller.read_until_closed() == b""

        wait_until(lambda: Account(a).spend("s", "1").is_success, "the account to be free")

        assert Account(a).balance() == {"available": "9"}


class TestFrozenNode:
    def test_its_late_answer_completes_the_call_and_is_charged_once(self, nodes, provider):
        a, b = nodes('price = "5"', SHORT_LEASE)
        ann = Account(b)
        ann.fund("20")
        caller, gate = hold_at_provider(a, provider, headers=ann.pays)
        a.freeze()
        gate.open()
        b.operator.wait_for_call("ambiguous")
        assert_problem(ann.buy(), 424, "ambiguous")

        a.thaw()

        assert ok(caller.reply()) == {"charge": 1}
        b.operator.wait_for_call("completed")
        assert ok(ann.buy()) == {"charge": 1}
        assert ann.balance() == {"available": "15"}
        after = buy_when_possible(a.caller, "after", headers=ann.pays)
        assert ok(after) == {"charge": 2}

    def test_it_does_not_use_a_permit_from_before_its_lease_lapsed(
        self, link, serve, join, provider
    ):
        a = serve(SHORT_LEASE + upstream(provider.url))
        b = join(a, link.url)
        gate = Gate()
        trap = link.delay_reply_to_commit("INSERT INTO calls", gate)
        caller = b.caller.start_buying()
        gate.wait_until_reached()
        b.freeze()
        gate.open()
        trap.wait_until_sprung()
        call = a.operator.wait_for_call("ambiguous")["id"]
        ok(a.operator.resolve(call, "not_billed"))
        assert ok(buy_when_possible(a.caller)) == {"charge": 1}

        b.thaw()

        assert caller.reply().status_code in (200, 503)
        assert provider.charges == 1

    def test_the_locks_of_its_open_batch_are_soon_freed(self, link, gateway, join, background):
        a = gateway()
        b = join(a, link.url)
        Account(a).fund("10")
        gate = Gate()
        link.delay("INSERT INTO accounts", gate)
        frozen = background(Account(b).spend, "frozen", "3")
        gate.wait_until_reached()
        b.freeze()

        ok(Account(a).spend("s", "10"), 201)

        gate.open()
        b.thaw()
        assert_problem(frozen.result(), 503, "store_unavailable")
        assert Account(a).balance() == {}


def test_a_rolling_restart_under_load_leaves_no_call_in_doubt(nodes, provider, background):
    servers = nodes()
    callers = [server.caller for server in servers]
    done = threading.Event()

    def buy_from_either(key, turns):
        try:
            reply = next(turns).buy(key, **order(key))
        except httpx.TransportError:
            return None
        return None if reply.status_code == 503 else ok(reply)

    def keep_buying(worker):
        turns = itertools.cycle(callers)
        for number in itertools.count(1):
            key = f"{worker}-{number}"
            wait_until(lambda key=key: buy_from_either(key, turns), "an answer")
            if done.is_set():
                return number

    workers = [background(keep_buying, worker) for worker in range(6)]
    try:
        for server in servers:
            provider.wait_for_requests(len(provider.requests) + 30)
            server.terminate()
            assert server.wait_for_exit() == 0
            server.start()
        provider.wait_for_requests(len(provider.requests) + 30)
    finally:
        done.set()

    assert sum(worker.result() for worker in workers) == provider.charges
    assert times_bought(provider) == {1}
    assert {call["state"] for call in servers[0].operator.calls()} == {"completed"}
    assert announced(servers[0]) == []
