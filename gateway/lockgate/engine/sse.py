"""SGLang's server-sent events, from bytes however they were split."""

import msgspec

from lockgate.engine.transport import RawFrame

# Prompt scores with alternatives make the largest events: about 100 MB for 128,000 tokens.
MAX_EVENT_BYTES = 256 * 2**20

_decode = msgspec.json.Decoder(RawFrame).decode


class EventParser:
    """What cannot be read becomes None, which the validator refuses. An unfinished last line is no event."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[RawFrame]:
        *lines, rest = data.split(b"\n")
        if self._partial and lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        frames: list[RawFrame] = []
        for line in lines:
            if line[:5] == b"data:":
                payload = line[5:]
                if len(payload) > 8 or payload.strip() != b"[DONE]":
                    try:
                        frames.append(_decode(payload))
                    except (ValueError, RecursionError):
                        frames.append(None)
            elif line and line[0] not in b":\r":
                frames.append(None)
        if rest:
            self._partial += rest
            if len(self._partial) > MAX_EVENT_BYTES:
                self._partial.clear()
                frames.append(None)
        return frames
