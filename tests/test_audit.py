"""History cannot be changed, and the audit finds whatever disagrees with it."""

import json

import pytest

from support.clients import assert_problem, ok
from support.credits import Account
from support.provider import Drop
from support.store import DatabaseRefused


def having(**fields):
    return lambda document: document.items() >= fields.items()


# Stored amounts are millionths.
TAMPERING = {
    "balance emptied": lambda store: store.alter("accounts", {"lots": []}),
    "debt invented": lambda store: store.alter(
        "accounts", {"debts": [{"debtor": {"order": "o1"}, "amount": 1}]}
    ),
    "account removed": lambda store: store.remove("accounts"),
    "used-up lot changed": lambda store: store.alter("lots", {"spent": 1}, having(order="o1")),
    "lot removed": lambda store: store.remove("lots", having(order="o2")),
    "spend changed": lambda store: store.alter("spends", {"state": {"spent": 1}}, having(id="s")),
    "spend removed": lambda store: store.remove("spends", having(id="s")),
    "hold changed": lambda store: store.alter("spends", {"amount": 1}, having(id="h")),
    "call's hold changed": lambda store: store.alter("calls", {"bill": None}),
    "refund removed": lambda store: store.remove("refunds"),
    "restore removed": lambda store: store.remove("restores"),
    "order entry changed": lambda store: store.alter("entries", {"amount": 1}),
    "spend entry changed": lambda store: store.alter(
        "entries", {"amount": 1}, having(kind="spend")
    ),
    "refund entry changed": lambda store: store.alter(
        "entries", {"amount": 1}, having(kind="refund")
    ),
    "entry removed": lambda store: store.remove("entries", having(sequence=3)),
    "entry unreadable": lambda store: store.alter("entries", {"amount": "lots"}),
}


@pytest.fixture
def server(gateway):
    return gateway('price = "5"')


@pytest.fixture
def ann(ann, provider):
    """An account with a row of every kind."""
    ann.fund("10")
    ann.fund("100", "o2")
    ann.spend("s", "30")
    ann.restore("s", "goodwill", "5")
    ann.refund("o2", "r", "7")
    ann.hold("h", "20")
    provider.script(Drop())
    assert_problem(ann.buy(), 424, "ambiguous")
    return ann


def test_the_database_refuses_to_change_or_delete_history(store, ann):
    before = ann.entries()

    with pytest.raises(DatabaseRefused, match="insert-only"):
        store.alter("entries", {"amount": 1})
    with pytest.raises(DatabaseRefused, match="insert-only"):
        store.remove("entries")

    assert ann.entries() == before


@pytest.mark.usefixtures("ann")
def test_the_database_refuses_to_insert_over_history(store):
    with pytest.raises(DatabaseRefused, match="insert-only"):
        store.overwrite("entries", {"amount": 1})


@pytest.mark.usefixtures("ann")
def test_sound_books_pass_quietly(server):
    assert server.operator.audit() == {"ok": True, "problems": [], "accounts": 1, "entries": 7}
    assert server.operator.events(type="audit.failed") == []


@pytest.mark.usefixtures("ann")
@pytest.mark.parametrize("tampering", TAMPERING)
def test_a_row_altered_by_hand_is_reported_and_not_repaired(server, store, tampering):
    Account(server, "bob").fund("1", "untouched")
    store.unprotect_history()

    TAMPERING[tampering](store)

    report = server.operator.audit()
    assert not report["ok"]
    assert {problem["account"] for problem in report["problems"]} == {"ann"}
    assert len(server.operator.events(type="audit.failed")) == 1
    assert server.operator.audit() == report


def test_writes_during_an_audit_raise_no_false_alarm(server, ann, background):
    def churn(worker):
        for number in range(15):
            name = f"{worker}-{number}"
            ann.fund("10", name, priority=-1)
            ok(ann.hold(name, "3"), 201)
            ok(ann.buy(name, json={"order": name}))
            ok(ann.capture(name, "2"))
            ok(ann.restore(name, "r", "1"), 201)

    workers = [background(churn, worker) for worker in range(3)]

    while not all(worker.done() for worker in workers):
        assert server.operator.audit()["problems"] == []
    assert [worker.exception() for worker in workers] == [None] * 3


@pytest.mark.usefixtures("ann")
def test_progress_comes_before_the_report_on_request(server):
    reply = server.operator.post("/v1/audit", headers={"accept": "application/x-ndjson"})

    *progress, report = map(json.loads, reply.text.splitlines())

    assert progress[-1] == {"progress": {"entries": 7, "of": 7}}
    assert report["ok"]


@pytest.mark.parametrize("role", ["caller", "billing", "approver"])
def test_only_an_operator_audits(server, role):
    assert_problem(server.new_client(role).post("/v1/audit"), 403, "forbidden")
