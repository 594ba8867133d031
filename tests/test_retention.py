"""Bodies can be erased. The identity stays, so the call is still not bought again."""

import pytest

from support.clients import assert_problem, call_id, ok
from support.provider import Reply
from support.server import route
from support.waiting import wait_until


def wait_for_erasure(server, call):
    wait_until(lambda: server.operator.call(call)["erased"], "the answer to be erased")


def test_an_erased_answer_is_gone_and_not_bought_again(server, provider):
    call = call_id(server.caller.buy())

    for _ in range(2):
        assert server.operator.delete(f"/v1/calls/{call}/response").is_success

    retry = server.caller.buy()
    assert_problem(retry, 410, "result_erased")
    assert retry.headers["x-should-retry"] == "false"
    assert_problem(server.operator.get(f"/v1/calls/{call}/response"), 410, "result_erased")
    assert server.operator.call(call)["state"] == "completed"
    assert provider.charges == 1


@pytest.mark.parametrize("repeats", [1, 200_000], ids=["small", "chunked"])
def test_an_erased_answer_leaves_no_trace_on_disk(server, provider, repeats):
    provider.script(Reply(b"a private answer" * repeats))
    call = call_id(server.caller.buy())
    assert server.store.holds("a private answer")

    server.operator.delete(f"/v1/calls/{call}/response")
    server.terminate()
    server.wait_for_exit()

    assert not server.store.holds("a private answer")


def test_an_erased_answer_leaves_the_disk_without_a_restart(server, provider):
    provider.script(Reply(b"a private answer"))
    call = call_id(server.caller.buy())
    assert server.store.holds("a private answer")

    ok(server.operator.delete(f"/v1/calls/{call}/response"))

    wait_until(lambda: not server.store.holds("a private answer"), "the answer to leave the disk")


def test_erasure_covers_the_evidence_of_an_ambiguous_call(server, provider):
    provider.script(Reply(b"a private error", status=500))
    call = call_id(server.caller.buy())
    server.operator.resolve(call, "billed_lost")

    assert server.operator.delete(f"/v1/calls/{call}/response").is_success

    evidence = server.operator.get(f"/v1/calls/{call}/attempts/1/response")
    assert_problem(evidence, 410, "result_erased")
    assert "a private error" not in server.operator.get(f"/v1/calls/{call}").text


def test_retain_erases_only_the_routes_that_set_it(gateway, provider):
    server = gateway(route("/v1/buy", 'retain = "100ms"'), route("/v1/keep"))
    server.caller.buy("kept", "/to/acme/v1/keep")

    wait_for_erasure(server, call_id(server.caller.buy("brief")))

    assert_problem(server.caller.buy("brief"), 410, "result_erased")
    assert ok(server.caller.buy("kept", "/to/acme/v1/keep")) == {"charge": 1}
    assert provider.charges == 2


def test_the_first_caller_gets_its_answer_however_brief_the_retention(gateway, provider):
    server = gateway('retain = "1ms"')
    answer = b"x" * 10_000_000
    provider.script(Reply(answer))

    with server.caller.buy_stream() as slow_reader:
        wait_for_erasure(server, call_id(slow_reader))
        assert len(slow_reader.read_to_end()) == len(answer)


def test_retention_is_kept_across_a_restart(gateway):
    server = gateway('retain = "1s"')
    call = call_id(server.caller.buy())

    server.crash_and_restart()

    wait_for_erasure(server, call)
    assert_problem(server.caller.buy(), 410, "result_erased")
