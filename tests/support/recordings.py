"""Real SGLang's answers, from tests/recordings."""

import json
from dataclasses import dataclass

from tests.support.processes import ROOT


@dataclass(frozen=True)
class Recording:
    request: dict
    """`method`, `path` and `body`."""
    status: int
    body: bytes


def recording(name: str) -> Recording:
    folder = ROOT / "tests/recordings"
    head, _, body = (folder / f"{name}.response").read_bytes().partition(b"\r\n\r\n")
    return Recording(json.loads((folder / f"{name}.request.json").read_text()), int(head.split()[1]), body)


def events_in(body: bytes) -> list[dict]:
    """The events of a stream, less `[DONE]`."""
    frames = (frame.removeprefix(b"data: ") for frame in body.split(b"\n\n") if frame)
    return [json.loads(frame) for frame in frames if frame != b"[DONE]"]
