"""The real binary, as a child process."""

import os
import re
import resource
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any

from support.clients import Client, ok
from support.ports import reserve_port
from support.store import Store
from support.waiting import PATIENCE_SECONDS, wait_until

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("ATMOST_BIN", ROOT / "target/debug/atmost")).resolve()
PROVIDER_KEY = "secret-provider-key"


def environment(extra: dict[str, str] | None) -> dict[str, str]:
    """Inherits almost nothing: a developer's provider keys must never reach a test."""
    names = ("PATH", "TMPDIR", "SSL_CERT_FILE")
    inherited = {name: os.environ[name] for name in names if name in os.environ}
    return inherited | (extra or {})


def run_atmost(
    *arguments: str | Path, cwd: Path, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command that is expected to end by itself."""
    return subprocess.run(
        [BINARY, *arguments],
        cwd=cwd,
        env=environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )


class Server:
    """`atmost serve` on a port that stays its own across restarts."""

    def __init__(self, folder: Path, store: Store, config: str | None, env: dict[str, str]) -> None:
        self.folder = folder
        self.store = store
        self.env = env
        # Of several nodes, only the first is given the first keys.
        self.key_folder = store.data
        self.config_file = folder / "atmost.toml"
        if config is not None:
            self.config_file.write_text(config)
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = ""
        self._process: subprocess.Popen[str] | None = None

    @property
    def arguments(self) -> list[str]:
        config = ["--config", str(self.config_file)] if self.config_file.exists() else []
        return ["serve", "--listen", f"127.0.0.1:{self.port}", *self.store.flags, *config]

    @property
    def operator(self) -> Client:
        return self.client(self.env.get("ATMOST_OPERATOR_KEY") or self._first_key("operator"))

    @property
    def caller(self) -> Client:
        return self.client(self._first_key("caller"))

    def client(self, token: str | None) -> Client:
        return Client(self.url, token)

    def new_client(self, role: str = "caller", **fields: Any) -> Client:
        """A client with a new key."""
        key = {"name": f"test {role}", "role": role} | fields
        return self.client(ok(self.operator.post("/v1/keys", json=key), 201)["token"])

    def start(self, *flags: str) -> None:
        already_logged = len(self.log)
        self._process = subprocess.Popen(
            [BINARY, *self.arguments, *flags],
            cwd=self.folder,
            env=environment(self.env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

        def is_listening() -> bool:
            assert self._log_reader.is_alive(), f"the server did not start:\n{self.log}"
            return f"listening on {self.url}" in self.log[already_logged:]

        wait_until(is_listening, "the server to listen")

    def refuse_to_start(self) -> str:
        """Runs the same command, checks that it fails, and returns what it said."""
        result = run_atmost(*self.arguments, cwd=self.folder, env=self.env)
        assert result.returncode != 0
        assert "panicked" not in result.stderr
        return result.stderr

    def terminate(self) -> None:
        self._process.send_signal(signal.SIGTERM)

    def wait_for_exit(self) -> int:
        status = self._process.wait(PATIENCE_SECONDS)
        self._log_reader.join()
        return status

    def kill(self) -> None:
        self._process.kill()
        self.wait_for_exit()

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOWAIT)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def outbox(self) -> list[Path]:
        return list((self.store.data / "outbox").iterdir())

    def fill_disk(self) -> None:
        """Makes every write to a file fail, which unlike a real full disk needs no root."""
        resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        self.store.fill_disk()

    def free_disk(self) -> None:
        self.store.free_disk()
        unlimited = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
        resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, unlimited)

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024

    def check_books(self) -> None:
        """Audits whatever credit a test has moved."""
        is_running = self._process and self._process.poll() is None
        if is_running and not self.store.is_tampered_with and self.store.has_accounts():
            assert self.operator.audit()["problems"] == []

    def close(self) -> None:
        if self._process:
            self.kill()
        self._reservation.close()

    def _first_key(self, role: str) -> str:
        return (self.key_folder / f"{role}.key").read_text().strip()

    def _read_log(self) -> None:
        with self._process.stdout as output:
            for line in output:
                self.log += line


def upstream(url: str, settings: str = "", name: str = "acme") -> str:
    """An upstream's table. It never pauses, however many calls a test makes ambiguous."""
    return f"""
[upstreams.{name}]
url = "{url}"
headers = {{ authorization = "Bearer {PROVIDER_KEY}" }}
pause_after = 0
{settings}
"""


def route(path: str, settings: str = "", upstream: str = "acme") -> str:
    return f"""
[[upstreams.{upstream}.routes]]
path = "{path}"
{settings}
"""
