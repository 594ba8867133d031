"""Rebuilds a recording's index when atmost says that all of its new transcript has been bought."""

import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from pipeline import INDEX, RECORDINGS, index, transcribe

PORT = int(os.environ.get("PORT", "7410"))
webhook = Webhook(os.environ["WEBHOOK_SECRET"])


def rebuild(subject: str, generation: int) -> None:
    """Safe to repeat, as it must be: an event can arrive twice."""
    recording = RECORDINGS / subject.removeprefix("recording:")
    # The pipeline may not have written its file yet, so the text comes from atmost's replays.
    index(recording, transcribe(recording), generation)
    print(f"reindexed {recording.name} on generation {generation}")


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            event = webhook.verify(body, dict(self.headers))
        except WebhookVerificationError:
            self.send_error(HTTPStatus.UNAUTHORIZED)
            return
        data = event["data"]
        if event["type"] == "subject.superseded" and INDEX in data["dependents"]:
            rebuild(data["subject"], data["generation"])
        # Only now: if the rebuild fails, atmost gets no answer and delivers the event again.
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()


if __name__ == "__main__":
    with HTTPServer(("127.0.0.1", PORT), Receiver) as server:
        print(f"listening on port {PORT}", flush=True)
        server.serve_forever()
