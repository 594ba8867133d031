"""Transcribes recordings/*.wav. It keeps no checkpoints: a chunk that was bought is replayed."""

import io
import os
import wave
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import httpx
from elevenlabs import ElevenLabs, SpeechToTextChunkResponseModel

import search

RECORDINGS = Path("recordings")
CHUNK_SECONDS = 60
INDEX = "search-index"

URL = os.environ.get("ATMOST_URL", "http://127.0.0.1:7400")
KEY = Path(".atmost/caller.key").read_text().strip()

elevenlabs = ElevenLabs(base_url=f"{URL}/to/elevenlabs", api_key=KEY)
atmost = httpx.Client(base_url=URL, headers={"Authorization": f"Bearer {KEY}"})


def subject(recording: Path) -> str:
    """What an operator names to buy this recording again, percent-encoded."""
    return quote(f"recording:{recording.name}")


def chunks(recording: Path) -> Iterator[bytes]:
    """Cuts the same bytes on every run, which is how atmost recognises a chunk."""
    with wave.open(str(recording)) as source:
        while frames := source.readframes(CHUNK_SECONDS * source.getframerate()):
            chunk = io.BytesIO()
            with wave.open(chunk, "wb") as writer:
                writer.setparams(source.getparams())
                writer.writeframes(frames)
            yield chunk.getvalue()


def transcribe_chunk(recording: Path, chunk: bytes) -> str:
    transcript = elevenlabs.speech_to_text.convert(
        model_id="scribe_v1",
        file=("chunk.wav", chunk),
        request_options={
            "additional_headers": {"Atmost-Subject": subject(recording)},
            # The SDK's own retry drops the form fields, which makes it a different request.
            "max_retries": 0,
        },
    )
    assert isinstance(transcript, SpeechToTextChunkResponseModel)
    return transcript.text


def transcribe(recording: Path) -> str:
    return " ".join(transcribe_chunk(recording, chunk) for chunk in chunks(recording))


def index(recording: Path, text: str, generation: int) -> None:
    """Builds first and tells atmost second, so that a crash never leaves old text marked fresh."""
    search.put(recording.name, text)
    dependent = f"/v1/subjects/{subject(recording)}/dependents/{INDEX}"
    atmost.put(dependent, json={"generation": generation}).raise_for_status()


def first_build(recording: Path) -> int | None:
    """The generation to index, or None once there is an index, which reindex.py keeps current."""
    reply = atmost.get(f"/v1/subjects/{subject(recording)}")
    if reply.status_code == httpx.codes.NOT_FOUND:
        return 0
    known = reply.raise_for_status().json()
    is_indexed = any(dependent["name"] == INDEX for dependent in known["dependents"])
    return None if is_indexed else known["generation"]


def main() -> None:
    for recording in sorted(RECORDINGS.glob("*.wav")):
        # Asked first, so that a repurchase made meanwhile leaves the index marked stale.
        generation = first_build(recording)
        text = transcribe(recording)
        recording.with_suffix(".txt").write_text(text, encoding="utf-8")
        if generation is not None:
            index(recording, text, generation)
        print(f"transcribed {recording.name}")


if __name__ == "__main__":
    main()
