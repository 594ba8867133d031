"""PostgreSQL fails: calls are refused unsent, no answer is lost, and service returns by itself."""

import contextlib
from datetime import UTC, datetime, timedelta
from secrets import token_hex

import pytest

from support.clients import assert_problem, call_id, is_replay, ok
from support.credits import Account
from support.following import (
    announced,
    buy_when_possible,
    hold_at_provider,
    wait_for_empty_outbox,
    wait_for_service,
    wait_until_past,
)
from support.link import Link
from support.postgres import Database
from support.server import upstream
from support.store import PostgresStore
from support.waiting import wait_until

pytestmark = pytest.mark.postgres

CALLS = "INSERT INTO calls"


@pytest.fixture
def store(store_kind, tmp_path, database, link):
    return PostgresStore(tmp_path / "data", database, link.url)


def assert_unavailable(reply):
    assert ok(reply, 503)["error"]["code"] in ("not_sent", "store_unavailable")
    assert reply.headers["retry-after"]


@contextlib.contextmanager
def down(cluster, database, link):
    cluster.crash()
    yield
    cluster.start()


@contextlib.contextmanager
def hung(cluster, database, link):
    link.hang()
    yield
    link.mend()


@contextlib.contextmanager
def read_only(cluster, database, link):
    database.run("ALTER ROLE app SET default_transaction_read_only = on")
    database.disconnect_nodes()
    yield
    database.run("ALTER ROLE app RESET default_transaction_read_only")


@contextlib.contextmanager
def out_of_connections(cluster, database, link):
    database.run("ALTER ROLE app CONNECTION LIMIT 0")
    database.disconnect_nodes()
    yield
    database.run("ALTER ROLE app CONNECTION LIMIT -1")


class TestOutage:
    @pytest.fixture
    def database(self, cluster):
        # Whatever is durable here is so because atmost asked for it.
        cluster.start(synchronous_commit="off", wal_writer_delay="10s")
        Database(cluster.url, "postgres").run("CREATE ROLE app LOGIN")
        return Database.create(cluster.url, "OWNER app")

    @pytest.fixture
    def link(self, database):
        # A superuser is let in however many connections there are.
        with contextlib.closing(Link(database, user="app")) as link:
            yield link

    @pytest.mark.parametrize("fault", [down, hung, read_only, out_of_connections])
    def test_new_work_is_refused_and_a_running_call_keeps_its_answer(
        self, cluster, database, link, gateway, provider, background, fault
    ):
        server = gateway('price = "5"')
        ann = Account(server)
        ann.fund("100")
        running, gate = hold_at_provider(server, provider, "running", headers=ann.pays)

        with fault(cluster, database, link):
            gate.open()
            refused = [background(ann.buy, f"new-{number}") for number in range(10)]
            refused.append(background(ann.spend, "s", "1"))
            assert ok(running.reply()) == {"charge": 1}
            for reply in refused:
                assert_unavailable(reply.result())
            assert len(provider.requests) == len(server.outbox()) == 1

        replay = buy_when_possible(server.caller, "running", headers=ann.pays)
        assert (ok(replay), is_replay(replay)) == ({"charge": 1}, True)
        assert ok(buy_when_possible(server.caller, "new-0", headers=ann.pays)) == {"charge": 2}
        wait_for_service(server)
        assert ann.balance() == {"available": "90"}
        assert announced(server) == []

    def test_a_read_only_database_still_replays(self, cluster, database, link, server):
        ok(server.caller.buy())

        with read_only(cluster, database, link):
            assert ok(buy_when_possible(server.caller)) == {"charge": 1}

    def test_a_database_crash_and_then_a_node_crash_lose_no_answer(
        self, cluster, gateway, provider
    ):
        server = gateway('price = "5"')
        ann = Account(server)
        ann.fund("20")
        caller, gate = hold_at_provider(server, provider, headers=ann.pays)
        cluster.crash()
        gate.open()
        assert ok(caller.reply()) == {"charge": 1}
        server.kill()

        cluster.start()
        server.start()

        assert ok(ann.buy()) == {"charge": 1}
        assert ann.balance() == {"available": "15"}
        assert announced(server) == []
        assert (server.outbox(), provider.charges) == ([], 1)

    def test_an_answer_in_a_dead_nodes_outbox_ends_the_doubt_when_it_returns(
        self, cluster, serve, join, provider
    ):
        a = serve('lease = "3s"' + upstream(provider.url))
        b = join(a)
        caller, gate = hold_at_provider(a, provider)
        cluster.crash()
        gate.open()
        assert ok(caller.reply()) == {"charge": 1}
        a.kill()
        cluster.start()
        assert_problem(buy_when_possible(b.caller), 424, "ambiguous")

        a.start()

        assert ok(buy_when_possible(b.caller)) == {"charge": 1}
        assert provider.charges == 1

    def test_an_outage_longer_than_the_lease_puts_no_living_nodes_call_in_doubt(
        self, cluster, serve, join, provider
    ):
        a = serve('lease = "3s"' + upstream(provider.url))
        b = join(a)
        caller, gate = hold_at_provider(a, provider)

        cluster.crash()
        wait_until_past(datetime.now(UTC) + timedelta(seconds=3))
        cluster.start()

        for node in (b, a):
            ok(buy_when_possible(node.caller, token_hex()))
        gate.open()
        assert ok(caller.reply()) == {"charge": 1}
        wait_for_service(b)
        assert announced(b) == []

    def test_a_node_will_not_start_while_it_is_down(self, cluster, server):
        server.kill()
        cluster.crash()

        assert "cannot open the database" in server.refuse_to_start()


class TestLinkCutDuringCommit:
    @pytest.fixture
    def server(self, gateway):
        return gateway('price = "5"')

    @pytest.fixture
    def ann(self, ann):
        ann.fund("20")
        return ann

    def test_an_intent_that_was_not_committed_leaves_nothing(self, link, server, ann, provider):
        link.lose_commit(CALLS)

        assert_unavailable(ann.buy())

        assert provider.requests == server.operator.calls() == []
        assert ok(buy_when_possible(ann.app, headers=ann.pays)) == {"charge": 1}
        assert ann.balance() == {"available": "15"}

    def test_an_intent_that_was_committed_unheard_is_failed_unsent(
        self, link, server, ann, provider
    ):
        link.lose_reply_to_commit(CALLS)

        assert_unavailable(ann.buy())

        failed = server.operator.wait_for_call("failed")
        assert (provider.requests, ann.balance()) == ([], {"available": "20"})
        retry = ann.buy()
        assert (ok(retry), call_id(retry)) == ({"charge": 1}, failed["id"])
        assert ann.balance() == {"available": "15"}

    @pytest.mark.parametrize("size", [10, 3_000_000], ids=["small", "chunked"])
    @pytest.mark.parametrize("cut", [Link.lose_commit, Link.lose_reply_to_commit])
    def test_an_outcome_is_entered_and_charged_once(self, link, server, ann, provider, cut, size):
        answer = b"x" * size
        caller, gate = hold_at_provider(server, provider, body=answer, headers=ann.pays)
        trap = cut(link, CALLS)

        gate.open()

        assert caller.reply().content == answer
        trap.wait_until_sprung()
        wait_for_empty_outbox(server)
        assert buy_when_possible(ann.app, headers=ann.pays).content == answer
        assert [kind for kind, _ in ann.history()] == ["order", "hold", "capture"]
        assert (ann.balance(), provider.charges) == ({"available": "15"}, 1)

    @pytest.mark.parametrize("cut", [Link.lose_commit, Link.lose_reply_to_commit])
    def test_a_spend_can_be_repeated(self, link, ann, cut):
        cut(link, "INSERT INTO accounts")
        assert_problem(ann.spend("s", "3"), 503, "store_unavailable")

        assert ann.spend("s", "3").is_success

        assert ann.balance() == {"available": "17"}


class TestCommitThatDoesNotHold:
    def test_an_intent_that_was_rolled_back_is_no_permit(self, server, provider):
        # The driver calls a COMMIT a success even when the server answers ROLLBACK.
        server.store.fill_disk()

        assert_unavailable(server.caller.buy())

        assert provider.requests == []

    def test_a_large_answer_whose_commit_lands_late_is_not_discarded_afterwards(
        self, database, link, server, provider
    ):
        answer = b"x" * 1_000_000
        caller, gate = hold_at_provider(server, provider, body=answer)

        # As when a synchronous standby is away: the node gives up and writes the chunks again.
        with database.stall_commits("calls"):
            gate.open()
            wait_until(lambda: database.waiting() == 1, "the commit to stall")
            link.cut()
            link.mend()
            wait_until(lambda: database.waiting() == 2, "the second try to queue behind it")
            link.cut()
        wait_until(lambda: database.open_transactions() == 0, "both to land")
        link.mend()
        assert caller.reply().content == answer
        wait_for_empty_outbox(server)

        discards = "doc LIKE '%discard%'"
        a_day_later = "at = 0, doc = (doc::jsonb || '{\"at\": 0}')::text"
        database.run(f"UPDATE due SET {a_day_later} WHERE {discards}")
        wait_until(lambda: not database.run(f"SELECT FROM due WHERE {discards}"), "the clean-up")

        with server.caller.buy_stream() as replay:
            assert len(replay.read_to_end()) == len(answer)

    def test_an_answer_is_kept_although_a_failover_forgot_its_intent(self, server, provider):
        caller, gate = hold_at_provider(server, provider, body=b"a paid answer")
        server.store.remove("calls")
        server.store.remove("identities")

        gate.open()

        assert caller.reply().content == b"a paid answer"
        assert server.store.holds("a paid answer")
