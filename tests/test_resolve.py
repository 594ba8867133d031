"""An operator ends an ambiguous call, singly or in bulk."""

import pytest

from support.clients import assert_problem, call_id, is_replay, ok
from support.provider import Drop, Reply
from support.server import upstream


@pytest.fixture
def doubtful(server, provider):
    """The id of a call that was billed, and whose reply was lost."""
    provider.script(Drop())
    return call_id(server.caller.buy())


def references(provider):
    return [request.headers["idempotency-key"] for request in provider.requests]


def test_not_billed_lets_the_same_call_be_sent_again(server, provider, doubtful):
    assert ok(server.operator.resolve(doubtful, "not_billed"))["state"] == "failed"
    assert len(provider.requests) == 1

    retry = server.caller.buy()

    assert (retry.status_code, call_id(retry)) == (200, doubtful)
    assert len(set(references(provider))) == 1


def test_reopening_an_answered_attempt_changes_the_reference(server, provider):
    # A provider with idempotency of its own would otherwise replay its stored error for ever.
    provider.script(Reply(status=500))
    server.operator.resolve(call_id(server.caller.buy()), "not_billed")

    ok(server.caller.buy())

    assert len(set(references(provider))) == 2


@pytest.mark.parametrize("outcome", ["billed_lost", "written_off"])
def test_a_lost_call_is_not_bought_again(server, provider, doubtful, outcome):
    assert ok(server.operator.resolve(doubtful, outcome))["state"] == "lost"

    reply = server.caller.buy()

    assert assert_problem(reply, 424, "lost")["call"] == doubtful
    assert reply.headers["x-should-retry"] == "false"
    assert provider.charges == 1


@pytest.mark.parametrize("decided_later", [False, True])
def test_a_paid_rerun_is_one_more_attempt_at_the_same_call(
    server, provider, doubtful, decided_later
):
    if decided_later:
        ok(server.operator.resolve(doubtful, "billed_lost"))
    resolved = ok(server.operator.resolve(doubtful, "billed_lost", allow_paid_rerun=True))
    assert (resolved["state"], provider.charges) == ("preparing", 1)
    server.crash_and_restart()

    replies = [server.caller.buy(), server.caller.buy()]

    assert [ok(reply) for reply in replies] == [{"charge": 2}] * 2
    assert (call_id(replies[0]), replies[0].headers["atmost-generation"]) == (doubtful, "0")
    assert len(set(references(provider))) == 2


def test_a_rerun_goes_to_the_next_unmarked_request_under_inferred_identity(gateway, provider):
    server = gateway('identity = "inferred"')
    provider.script(Drop())
    doubtful = call_id(server.caller.buy(None))
    ok(server.operator.resolve(doubtful, "billed_lost", allow_paid_rerun=True))

    assert call_id(server.caller.buy(None)) == doubtful


def test_a_repeated_verdict_cannot_allow_a_second_rerun(server, provider, doubtful):
    provider.script(Drop())
    server.operator.resolve(doubtful, "billed_lost", allow_paid_rerun=True)
    assert_problem(server.caller.buy(), 424, "ambiguous")

    server.operator.resolve(doubtful, "billed_lost", allow_paid_rerun=True)

    assert_problem(server.caller.buy(), 424, "ambiguous")
    assert provider.charges == 2
    assert ok(server.operator.resolve(doubtful, "written_off", attempt=2))["state"] == "lost"


def test_an_answer_found_elsewhere_completes_the_call(server, provider, doubtful):
    found = {"status": 201, "body": {"text": "from the dashboard"}}

    assert (
        ok(server.operator.resolve(doubtful, "completed", response=found))["state"] == "completed"
    )

    reply = server.caller.buy()
    assert ok(reply, 201) == found["body"]
    assert is_replay(reply)
    assert provider.charges == 1


@pytest.mark.parametrize("outcome", ["not_billed", "billed_lost"])
def test_resolving_lifts_the_block_on_other_keys(server, doubtful, outcome):
    assert_problem(server.caller.buy("another"), 424, "blocked")

    server.operator.resolve(doubtful, outcome)

    assert ok(server.caller.buy("another")) == {"charge": 2}


def test_the_history_names_who_decided_and_why(server, doubtful):
    night_shift = server.new_client("operator", name="night shift")

    night_shift.resolve(doubtful, "not_billed", reason="absent from the March invoice")

    history = server.caller.call(doubtful)["history"]
    [decision] = [entry for entry in history if entry["reason"] == "absent from the March invoice"]
    assert "night shift" in decision["actor"]
    assert decision["attempt"] == 1


def test_a_repeat_does_nothing(server, doubtful):
    first = ok(server.operator.resolve(doubtful, "not_billed"))

    assert ok(server.operator.resolve(doubtful, "not_billed")) == first


def test_a_verdict_on_another_attempt_is_stale(server, provider, doubtful):
    provider.script(Drop())
    server.operator.resolve(doubtful, "not_billed")
    server.caller.buy()

    for attempt in (1, 3):
        verdict = server.operator.resolve(doubtful, "written_off", attempt=attempt)
        assert_problem(verdict, 409, "wrong_state")
    assert server.caller.call(doubtful)["state"] == "ambiguous"


def test_of_two_opposite_verdicts_only_one_stands(server, doubtful, background):
    outcomes = ("not_billed", "billed_lost")

    verdicts = [background(server.operator.resolve, doubtful, outcome) for outcome in outcomes]

    assert sorted(verdict.result().status_code for verdict in verdicts) == [200, 409]


def test_a_running_or_completed_call_cannot_be_reopened(server, provider):
    gate = provider.hold_next_reply()
    caller = server.caller.start_buying()
    gate.wait_until_reached()
    call = server.operator.only_call()["id"]

    assert_problem(server.operator.resolve(call, "not_billed"), 409, "wrong_state")
    gate.open()
    ok(caller.reply())
    assert_problem(server.operator.resolve(call, "not_billed"), 409, "wrong_state")


def test_an_incomplete_verdict_is_refused(server, doubtful):
    for verdict in (
        {"outcome": "not_billed", "reason": "no attempt"},
        {"attempt": 1, "outcome": "not_billed"},
        {"attempt": 1, "outcome": "not_billed", "reason": ""},
        {"attempt": 1, "outcome": "probably_fine", "reason": "unknown outcome"},
        {"attempt": 1, "outcome": "completed", "reason": "no response"},
        {
            "attempt": 1,
            "outcome": "completed",
            "reason": "r",
            "response": {"status": 9, "body": ""},
        },
    ):
        reply = server.operator.post(f"/v1/calls/{doubtful}/resolve", json=verdict)
        assert reply.status_code == 400, verdict
        assert_problem(reply, 400, "invalid_request")
    assert server.caller.call(doubtful)["state"] == "ambiguous"


class TestInBulk:
    @pytest.fixture
    def server(self, serve, provider):
        """Has three ambiguous calls on `acme` and one on `other`."""
        server = serve(upstream(provider.url) + upstream(provider.url, name="other"))
        provider.default = Drop()
        for key in "abc":
            server.caller.buy(key, json={"order": key})
        server.caller.buy("d", "/to/other/v1/buy")
        return server

    @staticmethod
    def resolve(server, **fields):
        verdict = {"filter": {"upstream": "acme"}, "outcome": "not_billed", "reason": "outage"}
        return server.operator.post("/v1/calls/resolve", json=verdict | fields)

    @staticmethod
    def keys(server, state):
        return "".join(sorted(call["key"] for call in server.operator.calls(state=state)))

    def test_a_preview_changes_nothing(self, server):
        assert ok(self.resolve(server))["count"] == 3
        assert ok(self.resolve(server, filter={}))["count"] == 4
        assert self.keys(server, "ambiguous") == "abcd"

    def test_confirming_resolves_what_was_previewed(self, server):
        ok(self.resolve(server, confirm=ok(self.resolve(server))["confirm"]))

        assert (self.keys(server, "failed"), self.keys(server, "ambiguous")) == ("abc", "d")

    def test_paid_reruns_can_be_allowed(self, server):
        rerun = {"outcome": "billed_lost", "allow_paid_rerun": True}

        ok(self.resolve(server, **rerun, confirm=ok(self.resolve(server, **rerun))["confirm"]))

        assert self.keys(server, "preparing") == "abc"

    def test_a_call_that_was_not_previewed_is_never_resolved(self, server):
        confirm = ok(self.resolve(server))["confirm"]
        server.caller.buy("e", json={"order": "e"})

        assert_problem(self.resolve(server, confirm=confirm), 409, "stale_preview")
        assert self.keys(server, "ambiguous") == "abcde"

    def test_a_confirmation_covers_only_the_previewed_outcome(self, server):
        confirm = ok(self.resolve(server, outcome="written_off"))["confirm"]

        assert_problem(self.resolve(server, confirm=confirm), 409, "stale_preview")

    def test_the_filter_can_name_a_period(self, server):
        past, future = "2000-01-01T00:00:00Z", "2200-01-01T00:00:00Z"
        periods = [{"since": past, "until": future}, {"until": past}, {"since": future}]

        counts = [ok(self.resolve(server, filter=period))["count"] for period in periods]

        assert counts == [4, 0, 0]
