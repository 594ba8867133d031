"""HTTPS upstreams. A handshake that fails proves that nothing was sent."""

import pytest

from support.clients import assert_problem, ok
from support.provider import Drop
from support.server import upstream
from support.waiting import Gate


@pytest.fixture
def server(serve, tls_provider, ca_file):
    return serve(upstream(tls_provider.url, f'ca_file = "{ca_file}"'))


def test_a_call_is_bought_once_over_tls(server, tls_provider):
    assert ok(server.caller.buy()) == ok(server.caller.buy()) == {"charge": 1}
    assert tls_provider.charges == 1


def test_a_drop_over_tls_is_ambiguous(server, tls_provider):
    tls_provider.script(Drop())

    assert_problem(server.caller.buy(), 424, "ambiguous")


def test_a_tls_connection_closed_while_idle_casts_no_doubt(server, tls_provider):
    for number in range(1, 6):
        assert ok(server.caller.buy(f"key-{number}")) == {"charge": number}
        tls_provider.close_connections()


def test_an_untrusted_certificate_gets_nothing(serve, tls_provider):
    server = serve(upstream(tls_provider.url))

    assert "certificate" in assert_problem(server.caller.buy(), 503, "not_sent")["message"].lower()
    assert tls_provider.requests == []
    assert server.caller.calls(state="ambiguous") == []


@pytest.mark.parametrize("certified_host", ["other.example"])
def test_a_certificate_for_another_host_gets_nothing(server, tls_provider):
    assert_problem(server.caller.buy(), 503, "not_sent")
    assert tls_provider.requests == []


def test_a_connection_dropped_during_the_handshake_is_not_sent(server, tls_provider):
    tls_provider.handshake_gate = gate = Gate()
    caller = server.caller.start_buying()
    gate.wait_until_reached()

    tls_provider.close_connections()

    assert_problem(caller.reply(), 503, "not_sent")
    assert server.caller.calls(state="ambiguous") == []


def test_a_crash_during_the_handshake_casts_no_doubt(server, tls_provider):
    tls_provider.handshake_gate = gate = Gate()
    caller = server.caller.start_buying()
    gate.wait_until_reached()

    server.crash_and_restart()
    gate.open()

    assert caller.read_until_closed() == b""
    assert ok(server.caller.buy()) == {"charge": 1}


def test_connecting_obeys_the_routes_timeout(serve, tls_provider, ca_file):
    server = serve(upstream(tls_provider.url, f'ca_file = "{ca_file}"\ntimeout = "50ms"'))
    tls_provider.handshake_gate = Gate()

    # The caller gives up before the ten seconds that connecting may otherwise take.
    reply = server.caller.buy(timeout=9)

    assert "timed out" in assert_problem(reply, 503, "not_sent")["message"]
    assert server.caller.only_call()["state"] == "failed"
