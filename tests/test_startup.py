"""Configuration, and what stops the server from starting."""

import re
import subprocess

import pytest

from support.clients import Client, ok
from support.server import BINARY, PROVIDER_KEY, environment, route, run_atmost, upstream

ACME = '[upstreams.acme]\nurl = "http://127.0.0.1:1"\n'
ROUTE = ACME + "[[upstreams.acme.routes]]\n"
RATE = 'rates = [{ usage = "/tokens", each = "1" }]'
HOOK = '[[webhooks]]\nurl = "http://127.0.0.1:1"\n'
SECRET = f'secret = "whsec_{"A" * 32}"\n'

# The last line of each file is the faulty one. Beside it is what the error must mention.
BROKEN = {
    "not TOML": (ACME + "timeout = \n", []),
    "unknown setting": (ACME + 'timeot = "1s"\n', ["timeot", "timeout"]),
    "unknown top-level setting": ('\nmax_bdy = "1MiB"\n', ["max_bdy", "max_body"]),
    "unknown route setting": (ROUTE + 'path = "/a"\nidentiy = "key"\n', ["identiy", "identity"]),
    "unset variable": (ACME + 'headers = { x-key = "${ACME_KEY}" }\n', ["ACME_KEY", "set"]),
    "preset's unset variable": ('[upstreams.ai]\npreset = "openai"\n', ["OPENAI_API_KEY"]),
    "unknown preset": (ACME + 'preset = "openia"\n', ["openia", "openai"]),
    "unknown identity": (ACME + 'identity = "magic"\n', ["content", "inferred"]),
    "not a duration": (ACME + 'timeout = "soon"\n', ["soon"]),
    "not a URL": ('[upstreams.acme]\nurl = "api.acme.example"\n', ["https://"]),
    "no URL": ("\n[upstreams.acme]\n", ["url"]),
    "success as not run": (ACME + "not_run = [200]\n", ["not_run"]),
    "no concurrency": (ACME + "max_concurrency = 0\n", []),
    "not a pointer": (ACME + 'identity = { fields = ["invoice"] }\n', ["invoice"]),
    "relative path": (ROUTE + 'path = "v1/buy"\n', ["/"]),
    "rest before the end": (ROUTE + 'path = "/{*rest}/buy"\n', ["rest"]),
    "missing ca_file": (ACME + 'ca_file = "missing.pem"\n', ["ca_file"]),
    "negative price": (ACME + 'price = "-1"\n', ["zero or more"]),
    "price as a float": (ACME + "price = 0.1\n", ["quotes"]),
    "overflowing price": (ACME + 'price = "1000000000001"\n', ["at most"]),
    "usage without a hold": (ACME + f"price = {{ {RATE} }}\n", ["hold"]),
    "min_hold over hold": (ACME + f"price = {{ hold = 1, min_hold = 2, {RATE} }}\n", ["min_hold"]),
    "rate of nothing": (ACME + 'price = { rates = [{ each = "1" }] }\n', ["usage", "header"]),
    "unknown hold rule": (ACME + 'on_ambiguous = { hold = "refund" }\n', ["keep", "release"]),
    "short secret": (HOOK + 'secret = "whsec_AAAA"\n', ["whsec_", "base64"]),
    "no secrets": (HOOK + "secret = []\n", ["whsec_"]),
    "unknown event": (HOOK + SECRET + 'events = ["credits.*"]\n', ["credits.*", "credit.low"]),
}


@pytest.mark.sqlite
@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_config_is_reported_with_file_line_and_remedy(tmp_path, store, fault):
    config, mentions = BROKEN[fault]
    (tmp_path / "broken.toml").write_text(config)
    line = config.count("\n")

    for command in (["check"], ["serve", "--listen", "127.0.0.1:0", *store.flags]):
        result = run_atmost(*command, "--config", "broken.toml", cwd=tmp_path)
        assert result.returncode in (1, 2)
        assert re.search(rf"broken\.toml(:|,? line ){line}\b", result.stderr), result.stderr
        for mention in mentions:
            assert mention in result.stderr


def test_a_named_config_must_exist(tmp_path):
    result = run_atmost("serve", "--listen", "127.0.0.1:0", "--config", "typo.toml", cwd=tmp_path)

    assert result.returncode != 0
    assert "typo.toml" in result.stderr


def test_check_accepts_a_good_config_without_showing_secrets_or_writing_anything(tmp_path):
    (tmp_path / "atmost.toml").write_text(upstream("http://127.0.0.1:1"))

    result = run_atmost("check", cwd=tmp_path)

    assert result.returncode == 0
    assert "acme" in result.stdout
    assert PROVIDER_KEY not in result.stdout + result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["atmost.toml"]


def test_with_no_config_each_provider_key_makes_an_upstream(tmp_path):
    keys = {"OPENAI_API_KEY": "a", "GEMINI_API_KEY": "b", "ANTHROPIC_API_KEY": ""}

    output = run_atmost("check", cwd=tmp_path, env=keys).stdout

    presets = ["openai", "anthropic", "elevenlabs", "gemini"]
    assert [preset for preset in presets if preset in output] == ["openai", "gemini"]


def test_it_serves_with_no_config_and_no_provider(serve):
    server = serve()

    assert server.operator.calls() == []
    assert server.caller.buy().status_code == 404


def test_flags_can_come_from_the_environment(tmp_path, provider):
    (tmp_path / "other.toml").write_text(upstream(provider.url))
    flags = {"ATMOST_CONFIG": "other.toml", "ATMOST_DATA": "state", "ATMOST_LISTEN": "127.0.0.1:0"}

    with subprocess.Popen(
        [BINARY, "serve"], cwd=tmp_path, env=environment(flags), stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            announcement = next(line for line in process.stderr if "listening on" in line)
            url = re.search(r"http://127\.0\.0\.1:\d+", announcement)[0]
            token = (tmp_path / "state/caller.key").read_text().strip()
            assert ok(Client(url, token).buy()) == {"charge": 1}
        finally:
            process.kill()


def test_variables_are_filled_in(serve, provider):
    config = '[upstreams.acme]\nurl = "${URL}"\nheaders = { x-key = "a ${KEY} z" }'
    server = serve(config, env={"URL": provider.url, "KEY": 'quo"te ${URL}'})

    server.caller.buy()

    assert provider.requests[0].headers["x-key"] == 'a quo"te ${URL} z'


def test_a_second_process_on_the_same_data_leaves_the_first_alone(server, provider):
    gate = provider.hold_next_reply()
    caller = server.caller.start_buying()
    gate.wait_until_reached()

    second = run_atmost("serve", "--listen", "127.0.0.1:0", *server.store.flags, cwd=server.folder)

    assert second.returncode != 0
    assert str(server.store.data) in second.stderr
    assert server.operator.only_call()["state"] == "submitting"
    gate.open()
    assert ok(caller.reply()) == {"charge": 1}


def test_a_port_in_use_is_named(tmp_path, store, provider):
    result = run_atmost("serve", "--listen", provider.address, *store.flags, cwd=tmp_path)

    assert result.returncode != 0
    assert provider.address in result.stderr


class TestIdentityRules:
    @pytest.fixture
    def server(self, gateway):
        """A stopped server that has bought one call."""
        server = gateway(route("/v1/buy"))
        ok(server.caller.buy())
        server.kill()
        return server

    @pytest.mark.parametrize(
        ("name", "settings"),
        [
            ("acme", 'identity = "content"'),
            ("acme", 'window = "1h"'),
            ("acme", 'fingerprint_headers = ["x-version"]'),
            ("renamed", ""),
        ],
    )
    def test_a_change_stops_the_start_until_it_is_acknowledged(
        self, server, provider, name, settings
    ):
        changed = upstream(provider.url, route("/v1/buy", settings, name), name)
        server.config_file.write_text(changed)

        complaint = server.refuse_to_start()

        assert "acme" in complaint
        assert "--acknowledge-identity-change" in complaint
        server.start("--acknowledge-identity-change")
        server.crash_and_restart()

    def test_other_changes_keep_every_answer(self, server, provider):
        settings = 'timeout = "1h"\nnot_run = [429]' + route("/v1/buy")
        changed = upstream(provider.url, settings).replace(PROVIDER_KEY, "rotated")
        server.config_file.write_text(changed + upstream(provider.url, name="added"))

        server.start()

        assert ok(server.caller.buy()) == {"charge": 1}
