"""Schemathesis sends what the served OpenAPI document allows, and what it does not.

ATMOST_FUZZ_SEED and ATMOST_FUZZ_EXAMPLES (for each operation) ask for another or a longer search.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.clients import call_id, ok, order
from support.credits import Account
from support.provider import Drop
from support.server import environment, route

SEED = int(os.environ.get("ATMOST_FUZZ_SEED", 1))
EXAMPLES = int(os.environ.get("ATMOST_FUZZ_EXAMPLES", 10))
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]

pytestmark = pytest.mark.timeout(300 + 3 * EXAMPLES)


@pytest.fixture
def server(gateway):
    return gateway(route("/v1/buy", 'price = "5"'), route("/v1/pay", "approval = true"))


@pytest.fixture
def names(server, provider):
    """Things that exist, by parameter. With random names alone, nearly every reply is a 404."""
    ann = Account(server)
    ann.fund("1000")
    ok(ann.hold("h1", "10"), 201)
    ok(ann.spend("s1", "10"), 201)
    ok(ann.refund("o1", "r1", "10"), 201)
    about = ann.pays | {"atmost-subject": "video:1"}
    completed = server.caller.buy("completed", headers=about, **order(1))
    provider.script(Drop())
    ambiguous = ann.buy("ambiguous", **order(2))
    waiting = server.caller.buy("waiting", "/to/acme/v1/pay")
    replies = [completed, ambiguous, waiting]
    assert [reply.status_code for reply in replies] == [200, 424, 428]
    return {
        "account": ["ann"],
        "order": ["o1"],
        "spend": ["s1"],
        "subject": ["video:1"],
        "name": ["acme"],
        "id": [*map(call_id, replies), "h1", "s1", "r1"],
    }


def settings(names, spare_key):
    lines = []
    for name, values in names.items():
        lines.append(f"dictionaries.{name}.values = {json.dumps(values)}")
        lines.append(f'parameters."path.{name}" = {{ dictionary = "{name}", probability = 0.7 }}')
    # Revoking the key in use would leave the rest of the run nothing but 401s.
    lines += ["[[operations]]", 'include-name = "DELETE /v1/keys/{id}"']
    return "\n".join([*lines, f'parameters.id = "{spare_key}"'])


def fuzz(server, client, names, folder):
    spare = ok(server.operator.post("/v1/keys", json={"name": "spare", "role": "caller"}), 201)
    (folder / "schemathesis.toml").write_text(settings(names, spare["id"]))
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {client.token}"),
        *("--checks", ",".join(CHECKS), "--phases", "fuzzing", "--max-redirects", "0"),
        *("--seed", str(SEED), "--max-examples", str(EXAMPLES), "--generation-database", "none"),
        *("--suppress-health-check", "all", "--warnings", "off", "--no-color"),
    ]
    run = subprocess.run(
        command, cwd=folder, env=environment(None), capture_output=True, text=True, check=False
    )

    assert run.returncode == 0, run.stdout + run.stderr
    paths = ok(client.get("/openapi.json"))["paths"]
    assert f"Tested: {sum(map(len, paths.values()))}\n" in run.stdout, run.stdout
    assert client.get("/v1/calls").status_code == 200
    print(run.stdout)


def test_an_operator_gets_only_documented_replies(server, names, tmp_path):
    fuzz(server, server.operator, names, tmp_path)


@pytest.mark.sqlite
def test_a_caller_gets_only_documented_replies(server, provider, names, tmp_path):
    fuzz(server, server.caller, names, tmp_path)

    assert len(provider.requests) == 2
