"""Events are written with their cause, and delivered afterwards at least once."""

import base64
import json
from datetime import datetime, timedelta

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from support.clients import assert_problem, call_id, ok
from support.credits import Account
from support.provider import Drop, Reply
from support.waiting import Gate, wait_until

OLD, NEW = (f"whsec_{base64.b64encode(letter * 32).decode()}" for letter in (b"o", b"n"))
QUICKLY = 'retry = ["1ms", "1ms"]'


def webhook(receiver, settings="", secret=OLD):
    url = f"{receiver.url}/hooks"
    return f'\n[[webhooks]]\nurl = "{url}"\nsecret = {json.dumps(secret)}\n{settings}\n'


def verify(request, secret=OLD):
    """The event, if the official library accepts its signature."""
    return Webhook(secret).verify(request.body, dict(request.headers))


def wait_for_deliveries(server, state, count=1):
    def enough():
        deliveries = server.operator.deliveries(state=state)
        return len(deliveries) >= count and deliveries

    return wait_until(enough, f"{count} deliveries to be {state}")


def wait_for_first_failure(server):
    def tried():
        return [delivery for delivery in server.operator.deliveries() if delivery["attempts"]]

    return wait_until(tried, "a first attempt")[0]


def planned_wait(delivery):
    times = [datetime.fromisoformat(delivery[f"{which}_attempt_at"]) for which in ("next", "last")]
    return times[0] - times[1]


@pytest.fixture
def receiver(provider):
    return provider


class TestFeed:
    def test_each_change_is_announced_once_with_its_entry(self, server, ann):
        for _ in range(2):
            ann.order("o1", "100")
            ann.spend("s", "10")
            ann.restore("s", "goodwill", "5")
            ann.refund("o1", "r", "20")
            ann.reverse("o1", "r")
            ann.spend("too much", "500")

        events = server.operator.events()

        assert [(it["type"], it["data"]["amount"], it["data"]["sequence"]) for it in events] == [
            ("credit.granted", "100", 1),
            ("credit.restored", "5", 3),
            ("credit.refunded", "20", 4),
            ("credit.restored", "20", 5),
            ("credit.refused", "500", 5),
        ]
        assert {it["data"]["account"] for it in events} == {"ann"}
        assert events[2]["data"]["order"] == "o1"
        assert events[2]["data"]["balance"]["available"] == "75"

    def test_a_change_that_was_not_stored_is_not_announced(self, server, ann):
        server.fill_disk()
        assert_problem(ann.order("o1", "100"), 503, "store_unavailable")
        server.free_disk()

        assert server.operator.events() == []

    def test_a_low_balance_is_announced_each_time_it_is_crossed(self, server, ann):
        ann.fund("100")
        ok(ann.billing.patch(ann.path, json={"low_balance": "10"}))

        ann.hold("comes back", "95")
        ann.release("comes back")
        for spend, amount in [("to ten", "90"), ("below", "1"), ("further", "1")]:
            ok(ann.spend(spend, amount), 201)
        ann.fund("20", "o2")
        ann.spend("again", "25")

        lows = server.operator.events(type="credit.low")
        assert [low["data"]["balance"]["total"] for low in lows] == ["9", "3"]

    def test_doubt_and_its_end_are_announced(self, server, provider):
        provider.script(Reply(), Drop())
        server.caller.buy("bought")
        call = call_id(server.caller.buy("doubtful"))
        server.operator.resolve(call, "not_billed")

        events = server.operator.events()

        assert [(it["type"], it["data"]["call"], it["data"]["state"]) for it in events] == [
            ("call.ambiguous", call, "ambiguous"),
            ("call.resolved", call, "failed"),
        ]

    def test_a_reader_goes_on_from_the_last_event_it_saw(self, server, ann):
        ann.fund("1", "before")
        [seen] = server.operator.events()
        server.crash_and_restart()
        ann.fund("1", "after")

        [unseen] = server.operator.events(after=seen["id"])

        assert unseen["data"]["order"] == "after"
        assert server.operator.events(after=unseen["id"]) == []

    def test_a_wrong_cursor_or_type_is_not_an_empty_feed(self, server):
        for query in ({"after": "nonsense"}, {"type": "credit.grantd"}):
            assert_problem(server.operator.get("/v1/events", params=query), 400, "invalid_request")

    @pytest.mark.parametrize("role", ["caller", "billing", "approver"])
    def test_events_and_deliveries_are_for_operators(self, server, role):
        client = server.new_client(role)

        for reply in (
            client.get("/v1/events"),
            client.get("/v1/deliveries"),
            client.post("/v1/deliveries/retry"),
        ):
            assert_problem(reply, 403, "forbidden")


class TestSigning:
    def test_the_official_library_verifies_a_delivery(self, serve, receiver):
        server = serve(webhook(receiver, secret="${HOOK_SECRET}"), env={"HOOK_SECRET": OLD})

        Account(server, "zoë").fund("100")

        wait_for_deliveries(server, "delivered")
        [request], [event] = receiver.requests, server.operator.events()
        assert verify(request) == event
        assert request.headers["webhook-id"] == event["id"]
        with pytest.raises(WebhookVerificationError):
            verify(request, NEW)
        assert OLD not in server.log
        assert not server.store.holds(OLD)

    def test_either_secret_verifies_during_a_rotation(self, serve, receiver):
        Account(serve(webhook(receiver, secret=[NEW, OLD]))).fund("100")

        receiver.wait_for_requests(1)

        assert verify(receiver.requests[0], OLD) == verify(receiver.requests[0], NEW)

    def test_an_old_event_is_redelivered_under_the_new_secret(self, serve, receiver):
        receiver.script(Reply(status=401))
        server = serve(webhook(receiver))
        Account(server).fund("100")
        [rejected] = wait_for_deliveries(server, "rejected")
        server.config_file.write_text(webhook(receiver, secret=NEW))
        server.crash_and_restart()

        ok(server.operator.post(f"/v1/deliveries/{rejected['id']}/retry"))

        wait_for_deliveries(server, "delivered")
        assert verify(receiver.requests[0], OLD) == verify(receiver.requests[1], NEW)


class TestDelivery:
    def test_a_receiver_gets_only_the_events_and_tenants_it_asks_for(self, serve, receiver):
        server = serve(webhook(receiver, 'events = ["credit.ref*"]\ntenants = ["default"]'))
        ann = Account(server)
        server.new_client(tenant="blue").put(f"{ann.path}/spends/s", json={"amount": "1"})
        ann.fund("100")
        ann.refund("o1", "r", "1")

        assert len(server.operator.events()) == 3
        assert [delivery["type"] for delivery in server.operator.deliveries()] == [
            "credit.refunded"
        ]

    def test_passing_failures_are_retried_under_the_same_id(self, serve, receiver):
        moved = Reply(status=307, headers={"location": f"{receiver.url}/elsewhere"})
        failures = [Drop(), moved, *(Reply(status=code) for code in (408, 409, 425, 429, 500))]
        receiver.script(*failures)
        server = serve(webhook(receiver, f"retry = {json.dumps(['1ms'] * len(failures))}"))

        Account(server).fund("100")

        [delivery] = wait_for_deliveries(server, "delivered")
        assert delivery["attempts"] == len(failures) + 1
        sent = {(it.target, it.headers["webhook-id"], it.body) for it in receiver.requests}
        assert len(sent) == 1

    @pytest.mark.parametrize(
        ("status", "state", "attempts"), [(400, "rejected", 1), (503, "exhausted", 3)]
    )
    def test_a_parked_delivery_undoes_nothing_and_can_be_retried(
        self, serve, receiver, status, state, attempts
    ):
        receiver.default = Reply(status=status)
        server = serve(webhook(receiver, QUICKLY))
        Account(server).fund("100")

        [parked] = wait_for_deliveries(server, state)

        assert (parked["attempts"], parked["last_status"]) == (attempts, status)
        assert parked["next_attempt_at"] is None
        assert Account(server).balance() == {"available": "100"}
        # A redelivery has the whole schedule ahead of it.
        receiver.script(Reply(status=500), Reply(status=500), Reply())
        ok(server.operator.post(f"/v1/deliveries/{parked['id']}/retry"))
        assert wait_for_deliveries(server, "delivered")[0]["attempts"] == attempts + 3

    @pytest.mark.parametrize(("choice", "count"), [({}, 2), ({"state": "exhausted"}, 1)])
    def test_parked_deliveries_are_retried_in_bulk(self, serve, receiver, choice, count):
        receiver.script(Reply(), Reply(status=400), Reply(status=500))
        server = serve(webhook(receiver, "retry = []"))
        for state in ("delivered", "rejected", "exhausted"):
            Account(server).fund("1", state)
            wait_for_deliveries(server, state)

        assert ok(server.operator.post("/v1/deliveries/retry", json=choice)) == {"count": count}

        wait_for_deliveries(server, "delivered", 1 + count)
        assert len(receiver.requests) == 3 + count

    def test_retries_are_jittered(self, serve, offline_provider):
        server = serve(webhook(offline_provider, 'retry = ["1h"]'))
        for number in range(5):
            Account(server).fund("1", f"o{number}")

        wait_until(lambda: all(it["attempts"] for it in server.operator.deliveries()), "attempts")

        waits = {planned_wait(delivery) for delivery in server.operator.deliveries(state="pending")}
        assert len(waits) > 1
        assert timedelta(minutes=51) <= min(waits) <= max(waits) <= timedelta(minutes=69)

    def test_retry_after_is_obeyed(self, serve, receiver):
        receiver.script(Reply(status=429, headers={"retry-after": "600"}))
        server = serve(webhook(receiver, QUICKLY))

        Account(server).fund("1")

        assert planned_wait(wait_for_first_failure(server)) == timedelta(minutes=10)

    def test_a_delivery_cut_by_a_crash_is_made_again(self, serve, receiver):
        gate = receiver.hold_next_reply()
        server = serve(webhook(receiver))
        Account(server).fund("100")
        gate.wait_until_reached()

        server.crash_and_restart()

        wait_for_deliveries(server, "delivered")
        first, second = receiver.requests
        assert verify(first) == verify(second)

    def test_a_named_receiver_keeps_its_deliveries_when_it_moves(
        self, serve, receiver, offline_provider
    ):
        settings = 'name = "billing"\nretry = ["1h"]'
        server = serve(webhook(offline_provider, settings))
        Account(server).fund("100")
        assert "refused" in wait_for_first_failure(server)["last_error"].lower()
        server.config_file.write_text(webhook(receiver, settings))
        server.crash_and_restart()

        choice = {"state": "pending", "receiver": "billing"}
        assert ok(server.operator.post("/v1/deliveries/retry", json=choice)) == {"count": 1}

        wait_for_deliveries(server, "delivered")
        assert verify(receiver.requests[0])["type"] == "credit.granted"

    def test_a_hung_receiver_holds_up_nothing_else(self, serve, receiver, offline_provider):
        hung = offline_provider
        hung.default = Reply(gate=Gate())
        hung.listen()
        server = serve(webhook(hung) + webhook(receiver))
        ann = Account(server)

        # More events than atmost delivers to one receiver at a time.
        orders = [("PUT", f"{ann.path}/orders/o{n}", {"amount": "1"}) for n in range(50)]
        ok(ann.billing.batch(orders))
        ok(ann.hold("brief", "1", expires_in="1ms"), 201)

        wait_for_deliveries(server, "delivered", 50)
        wait_until(lambda: ann.balance() == {"available": "50"}, "the hold to lapse")
        waiting = server.operator.deliveries(state="pending")
        assert [delivery["attempts"] for delivery in waiting] == [0] * 50
