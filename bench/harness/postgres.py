"""A scratch PostgreSQL cluster, and pgbench."""

import os
import re
import secrets
import shutil
import signal
from pathlib import Path
from statistics import quantiles

from . import tools
from .lab import BENCH, LOOPBACK, BenchError, Lab, free_port, output_of, require
from .report import Sample

SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "shared_buffers": "2GB",
    "max_wal_size": "8GB",
    "wal_buffers": "64MB",
    "jit": "off",
    "max_connections": "200",
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "log_min_messages": "warning",
    "log_checkpoints": "off",
}


class Postgres:
    def __init__(self, lab: Lab) -> None:
        self.port = free_port()
        self._folder = lab.folder / "postgres"
        self._password = secrets.token_hex(16)
        data, password_file = self._folder / "data", self._folder / "password"
        self._folder.mkdir(0o700)
        password_file.write_text(self._password)
        # The server refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            for path in (self._folder, password_file):
                shutil.chown(path, user)

        initdb = [tools.find("initdb"), "--no-sync", "--locale=C", "--encoding=UTF8", "--username=bench"]
        # pgbench connects on the clock, and 64 SCRAM handshakes would use up much of a short run.
        output_of([*initdb, "--auth=md5", f"--pwfile={password_file}", data], cwd=self._folder, user=user)
        flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
        server = [tools.find("postgres"), "-D", str(data), "-p", str(self.port), *flags]
        # SIGQUIT skips a final checkpoint of data that is about to be deleted.
        lab.start("postgres", server, stop=signal.SIGQUIT, user=user).wait_until(self._ready)

    def _ready(self) -> bool:
        try:
            return self.sql("SELECT 1") == "1"
        except BenchError:
            return False

    def url(self, database: str = "postgres", *, port: int | None = None) -> str:
        return f"postgres://bench:{self._password}@{LOOPBACK}:{port or self.port}/{database}"

    def sql(self, text: str) -> str:
        return output_of([tools.find("psql"), "-XAtq", "-c", text, self.url()]).strip()

    def pgbench(self, script: str, seconds: int, clients: int, *flags: str, port: int | None = None) -> Sample:
        command: list[str | Path] = [tools.find("pgbench"), "-n", "-Mprepared", "-j1", f"-c{clients}", f"-T{seconds}"]
        # Logging every transaction would take time from the peer.
        command += ["--log", "--sampling-rate=0.1", f"--log-prefix={self._folder / 'latency'}"]
        command += ["-f", BENCH / "load" / script, *flags, self.url(port=port)]
        output = output_of(command, timeout=seconds + 60)

        def figure(label: str) -> float:
            match = re.search(rf"{label} ([\d.]+)", output)
            if match is None:
                raise BenchError(f"pgbench did not report `{label}`:\n{output}")
            return float(match[1])

        require(figure("number of failed transactions:") == 0, f"pgbench had failures:\n{output}")
        (log,) = self._folder.glob("latency.*")
        cuts = quantiles((int(line.split()[2]) / 1000 for line in log.read_text().splitlines()), n=100)
        log.unlink()
        return Sample(int(figure("actually processed:")), figure("tps ="), cuts[49], cuts[98])
