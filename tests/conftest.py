import os
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

pytest.register_assert_rewrite("support")

from support.credits import Account  # noqa: E402
from support.provider import Provider  # noqa: E402
from support.server import PROVIDER_KEY, Server, upstream  # noqa: E402
from support.store import Store  # noqa: E402

# The SDKs under test would otherwise pick up a developer's own keys, base URLs and proxy.
for variable in list(os.environ):
    if variable.startswith(
        ("OPENAI_", "ANTHROPIC_", "ELEVENLABS_", "GEMINI_", "GOOGLE_", "STRIPE_")
    ):
        del os.environ[variable]
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"


@pytest.fixture
def store(tmp_path):
    """The one place that chooses where the server keeps its state."""
    return Store(data=tmp_path / "data")


@pytest.fixture
def offline_provider():
    """A provider that refuses connections until the test calls `listen`."""
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider():
    provider = Provider()
    provider.listen()
    yield provider
    provider.close()


@pytest.fixture(scope="session")
def certificate_authority():
    return trustme.CA()


@pytest.fixture
def ca_file(certificate_authority, tmp_path):
    path = tmp_path / "ca.pem"
    certificate_authority.cert_pem.write_to_path(path)
    return path


@pytest.fixture
def certified_host():
    return "127.0.0.1"


@pytest.fixture
def tls_provider(certificate_authority, certified_host):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate_authority.issue_cert(certified_host).configure_cert(context)
    provider = Provider(context)
    provider.listen()
    yield provider
    provider.close()


@pytest.fixture
def serve(tmp_path, store):
    """Starts the server on a whole configuration file, or on none."""
    servers = []

    def start(config=None, env=None):
        server = Server(tmp_path, store, config, env or {})
        servers.append(server)
        server.start()
        return server

    yield start
    try:
        for server in servers:
            server.check_books()
    finally:
        for server in servers:
            server.close()
            print(server.log)
    assert not any("panicked" in server.log for server in servers)


@pytest.fixture
def gateway(serve, provider):
    """Starts the server with `provider` as the upstream `acme`, followed by these settings."""
    return lambda *settings: serve(upstream(provider.url, "\n".join(settings)))


@pytest.fixture
def server(gateway):
    """The server with `provider` as the upstream `acme`, on default settings."""
    return gateway()


@pytest.fixture
def ann(server):
    """An account that has had no order yet."""
    return Account(server)


@pytest.fixture
def serve_preset(serve, provider):
    """Starts the server with a preset, under its own name and pointed at a loopback provider."""

    def start(preset, settings="", url=provider.url):
        table = f'[upstreams.{preset}]\npreset = "{preset}"\nurl = "{url}"\npause_after = 0\n'
        variable = "STRIPE_SECRET_KEY" if preset == "stripe" else f"{preset.upper()}_API_KEY"
        return serve(table + settings, env={variable: PROVIDER_KEY})

    return start


@pytest.fixture
def background():
    """Runs a function on another thread, and returns its future."""
    pool = ThreadPoolExecutor(max_workers=128)
    yield pool.submit
    pool.shutdown(wait=False, cancel_futures=True)
