"""Reaching PostgreSQL, and what a node requires of the database that it finds."""

import contextlib
from urllib.parse import quote

import pytest
import trustme

from support.clients import assert_problem, ok
from support.credits import Account
from support.following import pause, resume
from support.postgres import Database, PgBouncer
from support.provider import Reply
from support.server import run_atmost, upstream
from support.store import PostgresStore
from support.waiting import Gate

pytestmark = pytest.mark.postgres

OPERATOR = {"ATMOST_OPERATOR_KEY": "an-operator-key-that-is-long-enough"}
PASSWORD = "hunter2-p@ss/word?"


@pytest.fixture
def serve_on(serve, provider, tmp_path):
    """Starts a node that takes this way to a database."""

    def start(database, url=None, name="node", env=None, settings=""):
        store = PostgresStore(tmp_path / name / "data", database, url)
        return serve(upstream(provider.url, settings), env, store)

    return start


@pytest.fixture
def refusal(tmp_path):
    """What a node says when it will not start on a URL."""

    def start(url, env=None):
        flags = ["--listen", "127.0.0.1:0", "--database-url", url]
        result = run_atmost("serve", *flags, cwd=tmp_path, env=env)
        assert result.returncode == 1, result.stderr
        return result.stdout + result.stderr

    return start


class TestTls:
    @pytest.fixture
    def database(self, cluster, certificate_authority, certified_host):
        certificate = certificate_authority.issue_cert(certified_host)
        pem = cluster.write(
            "server.pem", certificate.private_key_and_cert_chain_pem.bytes().decode()
        )
        only_tls = cluster.write("hba.conf", "hostssl all all 127.0.0.1/32 trust\n")
        cluster.start(ssl="on", ssl_cert_file=pem, ssl_key_file=pem, hba_file=only_tls)
        return Database(cluster.url, "postgres")

    @pytest.mark.parametrize(
        ("certified_host", "query"),
        [
            ("127.0.0.1", "sslmode=verify-full&sslrootcert={ca}"),
            ("elsewhere.invalid", "sslmode=verify-ca&sslrootcert={ca}"),
            ("elsewhere.invalid", "sslmode=require"),
            ("elsewhere.invalid", ""),
        ],
    )
    def test_each_mode_checks_no_more_than_it_says(self, database, serve_on, ca_file, query):
        server = serve_on(database, f"{database.url}?{query.format(ca=quote(str(ca_file)))}")

        assert ok(server.caller.buy()) == ok(server.caller.buy()) == {"charge": 1}

    @pytest.mark.parametrize("certified_host", ["elsewhere.invalid"])
    def test_verify_full_refuses_another_name(self, database, refusal, ca_file):
        said = refusal(f"{database.url}?sslmode=verify-full&sslrootcert={ca_file}")

        assert "not valid for name" in said
        assert database.tables() == []

    def test_another_authority_is_refused(self, database, refusal, tmp_path):
        other = tmp_path / "other.pem"
        trustme.CA().cert_pem.write_to_path(other)
        modes = ["verify-full", "verify-ca", "require"]

        for query in ["verify-full", *(f"{mode}&sslrootcert={other}" for mode in modes)]:
            assert "certificate" in refusal(f"{database.url}?sslmode={query}")
        assert database.tables() == []


@pytest.mark.parametrize("mode", ["require", "verify-full"])
def test_a_server_without_tls_is_refused_when_tls_is_asked_for(cluster, refusal, mode):
    cluster.start()

    assert "TLS" in refusal(f"{cluster.url}/postgres?sslmode={mode}")


class TestPassword:
    @pytest.fixture
    def database(self, cluster):
        rules = "host all postgres 127.0.0.1/32 trust\nhost all app 127.0.0.1/32 scram-sha-256\n"
        cluster.start(hba_file=cluster.write("hba.conf", rules))
        Database(cluster.url, "postgres").run(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
        return Database.create(cluster.url, "OWNER app")

    @pytest.fixture
    def url(self, database):
        return database.url.replace("postgres@", f"app:{quote(PASSWORD, safe='')}@")

    def test_it_is_in_no_log_reply_or_file(self, cluster, database, url, serve_on):
        server = serve_on(database, url, env={"ATMOST_LOG": "trace"})
        ok(server.caller.buy())
        assert not server.store.holds("hunter2")

        cluster.crash()
        refused = server.caller.buy("another")
        server.kill()

        assert refused.status_code == 503
        assert "hunter2" not in refused.text + server.log + server.refuse_to_start()

    def test_it_is_not_quoted_when_the_url_is_wrong(self, url, refusal, tmp_path):
        mistakes = {
            url.replace("hunter2", "hunter2-wrong"): "password authentication failed",
            url + "_missing": "does not exist",
            url + "?sslmode=sure": "verify-full",
            url + "?sslmod=require": "sslmod",
            url + "?sslmode=verify-full&sslrootcert=missing.pem": "missing.pem",
            url.replace("postgres://", "mysql://"): "postgres://",
        }

        for mistaken, hint in mistakes.items():
            said = refusal(mistaken)
            assert hint in said
            assert "hunter2" not in said
        shown = run_atmost("serve", "--help", cwd=tmp_path, env={"ATMOST_DATABASE_URL": url})
        assert "ATMOST_DATABASE_URL" in shown.stdout
        assert "hunter2" not in shown.stdout


class TestPgBouncer:
    @pytest.fixture
    def bouncer(self, postgres_url):
        with contextlib.closing(PgBouncer()) as bouncer:
            bouncer.start(postgres_url)
            yield bouncer

    def test_two_nodes_migrate_and_serve_through_it(
        self, new_database, bouncer, serve_on, join, provider, background
    ):
        database = new_database()
        url = f"{bouncer.url}/{database.name}"
        a = serve_on(database, url, settings='price = "1"')
        accounts = [Account(a), Account(join(a, url))]
        accounts[0].fund("100")
        provider.script(Reply(b"x" * 3_000_000))

        races = [
            [background(account.buy, f"key-{n}", json={"order": n}) for account in accounts]
            for n in range(30)
        ]

        for one, other in races:
            assert one.result().status_code == 200
            assert one.result().content == other.result().content
        assert (provider.charges, accounts[1].balance()) == (30, {"available": "70"})
        pause(a)
        assert_problem(accounts[1].buy(), 503, "not_sent")
        resume(a)
        assert ok(accounts[1].buy()) == {"charge": 31}


class TestStarting:
    def test_nodes_that_start_together_migrate_once(
        self, new_database, serve_on, provider, background
    ):
        database = new_database()

        starts = [background(serve_on, database, name=f"node-{n}", env=OPERATOR) for n in range(4)]

        nodes = [start.result() for start in starts]
        token = nodes[0].new_client().token
        assert [ok(node.client(token).buy()) for node in nodes] == [{"charge": 1}] * 4

    def test_a_node_does_not_revoke_the_operator_key_that_its_twin_has_just_made(
        self, database, link, serve_on, background
    ):
        gate = Gate()
        link.delay("FROM keys WHERE true", gate)
        slow = background(serve_on, database, link.url, "slow", OPERATOR)
        gate.wait_until_reached()
        serve_on(database, name="quick", env=OPERATOR)

        gate.open()

        assert slow.result().operator.calls() == []

    def test_a_newer_schema_is_refused_and_left_alone(self, database, refusal):
        database.run("INSERT INTO migrations VALUES (999, 'from the future')")

        assert "newer atmost" in refusal(database.url)

        assert database.run("SELECT FROM keys") == []

    def test_a_database_that_cannot_hold_every_name_is_refused(self, new_database, tmp_path):
        # One name outside its encoding would fail its whole batch, neighbours and all.
        database = new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")

        result = run_atmost("keys", "recover", "--database-url", database.url, cwd=tmp_path)

        assert result.returncode == 1
        assert "UTF8" in result.stderr


@pytest.mark.parametrize(
    ("default", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")]
)
def test_commits_are_synchronous_whatever_the_default(database, gateway, default, used):
    database.run(f"""
        ALTER DATABASE {database.name} SET synchronous_commit = {default};
        CREATE TABLE seen (setting TEXT);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN
            INSERT INTO seen VALUES (current_setting('synchronous_commit'));
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE ON calls INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note();
    """)

    ok(gateway().caller.buy())

    assert database.run("SELECT setting FROM seen") == [(used,), (used,)]


@pytest.mark.parametrize("name", ["key", "upstream", "account", "subject"])
def test_a_zero_byte_in_a_filter_is_not_taken_for_an_outage(server, name):
    # PostgreSQL refuses it in text, and a 503 would have the client try again for ever.
    assert server.operator.get("/v1/calls", params={name: "a\0b"}).status_code in (200, 400)


@pytest.mark.postgres
def test_a_node_started_without_its_database_makes_no_empty_store(server, tmp_path):
    server.kill()

    result = run_atmost(
        "serve", "--data", str(server.store.data), "--listen", "127.0.0.1:0", cwd=tmp_path
    )

    assert result.returncode == 1
    assert "--database-url" in result.stderr
    assert not (server.store.data / "atmost.db").exists()
