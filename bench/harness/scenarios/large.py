"""200 MB bodies through the gateway, beside the same transfer made straight to the provider."""

import secrets
import time
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from .. import bulk
from ..atmost import Atmost
from ..lab import LOOPBACK, MB, Lab, require
from ..report import Report

UPLOADS = {
    "JSON, one string": bulk.JSON_STRING,
    "JSON, small records": bulk.JSON_RECORDS,
    "multipart": bulk.MULTIPART,
    "raw": bulk.RAW,
}


def large(lab: Lab, report: Report) -> None:
    provider = bulk.Provider(lab)
    server = Atmost(lab, provider=provider.port)

    def transfer(port: int, key: str, body: bulk.Body, *, replay: bool = False) -> float:
        """Returns MB/s, having checked what both ends received."""
        path, answer = ("/v1/download", bulk.RAW) if body is bulk.SMALL else ("/v1/upload", bulk.SMALL)
        sent, expected = body.checksum, answer.checksum
        headers = {
            "Authorization": f"Bearer {server.caller}",
            "Idempotency-Key": key,
            "Content-Type": body.content_type,
            "Content-Length": str(sent[0]),
        }
        provider.received.clear()
        start = time.monotonic()
        with closing(HTTPConnection(LOOPBACK, port, timeout=120)) as connection:
            connection.request("POST", f"/to/bench{path}", body.chunks(), headers)
            reply = connection.getresponse()
            error = b"" if reply.status == 200 else reply.read(500)
            require(reply.status == 200, f"{path} answered {reply.status}: {error.decode(errors='replace')}")
            received = bulk.checksum(bulk.read(reply))
        elapsed = time.monotonic() - start
        require(received == expected, f"the reply's length and checksum were {received}, not {expected}")
        wanted = [] if replay else [sent]
        require(provider.received == wanted, f"the provider received {provider.received}, not {wanted}")
        return (sent[0] + expected[0]) / MB / elapsed

    def measure(label: str, body: bulk.Body, keys: list[str], *, replay: bool = False) -> None:
        pairs = [(transfer(provider.port, key, body), transfer(server.port, key, body, replay=replay)) for key in keys]
        direct, through = (median(rates) for rates in zip(*pairs, strict=True))
        report.line(label, f"{through:>9,.0f} MB/s  direct {direct:,.0f} MB/s, {through / direct:.2f} x")

    def fresh_keys() -> list[str]:
        return [secrets.token_hex(16) for _ in range(report.runs)]

    for name, body in UPLOADS.items():
        measure(f"up, {name}", body, fresh_keys())
    keys = fresh_keys()
    measure("down, first call", bulk.SMALL, keys)
    measure("down, replay", bulk.SMALL, keys, replay=True)
    report.memory(server.process.peak_memory(), under_mb=150)
