"""Just enough of an HTTP/2 server for gRPC. A gRPC library would cost more per message than the gateways do."""

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from typing import cast

import hpack

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_PREFACE_BYTES = 24
_FIRST_WINDOW = 65_535
_WINDOW = 2**30
_OK, _UNIMPLEMENTED = "0", "12"


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def _literal_headers(headers: dict[str, str]) -> bytes:
    """Never indexed, so the same bytes serve every connection."""
    return hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*header) for header in headers.items()], huffman=False)


_RESPONSE = _literal_headers({":status": "200", "content-type": "application/grpc"})
_TRAILERS = {status: _literal_headers({"grpc-status": status}) for status in (_OK, _UNIMPLEMENTED)}


class Call:
    """One request and its answer, which must fit a stream's first window: only the connection's is tracked."""

    def __init__(self, server: "GrpcServer", stream: int, method: str) -> None:
        self.method = method
        self.request = bytearray()
        self.open = True
        self._server = server
        self._stream = stream

    def begin(self) -> None:
        self._server.send(_frame(_HEADERS, _END_HEADERS, self._stream, _RESPONSE), 0)

    def reply(self, message: bytes, *, last: bool) -> None:
        frames = _frame(_DATA, 0, self._stream, struct.pack(">BI", 0, len(message)) + message)
        self._server.send(frames + self.end(_OK) if last else frames, len(message) + 5)

    def end(self, status: str) -> bytes:
        self._server.calls.pop(self._stream, None)
        return _frame(_HEADERS, _END_HEADERS | _END_STREAM, self._stream, _TRAILERS[status])


Handler = Callable[[Call, bytes], None]


class GrpcServer(asyncio.Protocol):
    def __init__(self, handlers: dict[str, Handler]) -> None:
        self.calls: dict[int, Call] = {}
        self._handlers = handlers
        self._decoder = hpack.Decoder()
        self._buffer = bytearray()
        self._position = _PREFACE_BYTES
        self._window = _FIRST_WINDOW
        self._unacknowledged = 0
        self._unsent: deque[tuple[bytes, int]] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(_frame(_SETTINGS, 0, 0, struct.pack(">HI", 4, _WINDOW)))
        self._grant(_WINDOW)

    def connection_lost(self, exc: Exception | None) -> None:
        for call in self.calls.values():
            call.open = False

    def send(self, frames: bytes, flow_bytes: int) -> None:
        self._unsent.append((frames, flow_bytes))
        self._flush()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        if not b"PRI *".startswith(buffer[:5]) and self._position:
            self._transport.close()
            return
        while len(buffer) >= self._position + 9:
            head, flags, stream = struct.unpack_from(">IBI", buffer, self._position)
            end = self._position + 9 + (head >> 8)
            if len(buffer) < end:
                break
            self._receive(head & 255, flags, stream, bytes(buffer[self._position + 9 : end]))
            del buffer[:end]
            self._position = 0

    def _flush(self) -> None:
        while self._unsent and self._unsent[0][1] <= self._window:
            frames, flow_bytes = self._unsent.popleft()
            self._window -= flow_bytes
            self._transport.write(frames)

    def _grant(self, count: int) -> None:
        self._transport.write(_frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", count)))

    def _receive(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == _HEADERS:
            self.calls[stream] = Call(self, stream, dict(self._decoder.decode(payload, raw=True))[b":path"].decode())
        elif kind == _DATA:
            self._unacknowledged += len(payload)
            if self._unacknowledged > _WINDOW // 2:
                self._grant(self._unacknowledged)
                self._unacknowledged = 0
            if call := self.calls.get(stream):
                call.request += payload
                if flags & _END_STREAM:
                    self._dispatch(call)
        elif kind == _RESET and stream in self.calls:
            self.calls.pop(stream).open = False
        elif kind in (_SETTINGS, _PING) and not flags & _ACK:
            self._transport.write(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
        elif kind == _WINDOW_UPDATE and not stream:
            self._window += int.from_bytes(payload)
            self._flush()

    def _dispatch(self, call: Call) -> None:
        call.begin()
        if handler := self._handlers.get(call.method):
            handler(call, bytes(call.request[5:]))
        else:
            self.send(call.end(_UNIMPLEMENTED), 0)
