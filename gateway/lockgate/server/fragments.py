"""Takes in a long WebSocket message piece by piece, as it arrives.

The library copies a frame several times once its last byte has come, which for 30 MB would hold up every stream.
"""

import codecs

# This is a multiple of a mask's four bytes, so every fragment of a frame can keep the frame's mask.
FRAGMENT_BYTES = 2**17

# The layout of a frame's head is in section 5.2 of RFC 6455.
_FINAL = 0x80
_CONTROL = 0x08
_CONTINUATION = 0x00
_MASKED = 0x80
_LENGTH_BITS = 0x7F
_LENGTH_IN_TWO_BYTES = 126
_LENGTH_IN_EIGHT_BYTES = 127
_EXTRA_LENGTH_BYTES = {_LENGTH_IN_TWO_BYTES: 2, _LENGTH_IN_EIGHT_BYTES: 8}
_MASK_BYTES = 4


class Fragmenter:
    """Rewrites what a client sends so that each long frame becomes fragments, which mean the same."""

    def __init__(self, max_message_bytes: int) -> None:
        self._max_message_bytes = max_message_bytes
        self._unread = bytearray()
        self._bytes_left = 0
        """How much of the current frame has yet to be passed on."""
        self._mask = b""
        """The current frame's mask, if the frame is being cut."""
        self._first_byte = 0

    def feed(self, data: bytes) -> bytes:
        self._unread += data
        passed: list[bytes | bytearray] = []
        while self._unread:
            if not self._bytes_left:
                part = self._next_head()
            elif self._mask:
                part = self._next_fragment()
            else:
                part = self._take(min(self._bytes_left, len(self._unread)))
            if part is None:
                break
            passed.append(part)
        return b"".join(passed)

    def _next_head(self) -> bytes | bytearray | None:
        """Gives None until the head is whole. A frame that the library will refuse passes as it is."""
        unread = self._unread
        if len(unread) < 2:
            return None
        length = unread[1] & _LENGTH_BITS
        mask_start = 2 + _EXTRA_LENGTH_BYTES.get(length, 0)
        head_bytes = mask_start + (_MASK_BYTES if unread[1] & _MASKED else 0)
        if len(unread) < head_bytes:
            return None
        head = unread[:head_bytes]
        del unread[:head_bytes]
        self._bytes_left = int.from_bytes(head[2:mask_start]) if mask_start > 2 else length
        is_long = FRAGMENT_BYTES < self._bytes_left <= self._max_message_bytes
        self._mask = bytes(head[mask_start:]) if is_long and not head[0] & _CONTROL else b""
        self._first_byte = head[0]
        return b"" if self._mask else head

    def _next_fragment(self) -> bytes | None:
        length = min(self._bytes_left, FRAGMENT_BYTES)
        if len(self._unread) < length:
            return None
        first_byte = self._first_byte if length == self._bytes_left else self._first_byte & ~_FINAL
        self._first_byte = self._first_byte & _FINAL | _CONTINUATION
        head = bytes([first_byte, _MASKED | _LENGTH_IN_EIGHT_BYTES]) + length.to_bytes(8) + self._mask
        return head + self._take(length)

    def _take(self, length: int) -> bytearray:
        taken = self._unread[:length]
        del self._unread[:length]
        self._bytes_left -= length
        return taken


class FragmentedText:
    """One message's text, decoded in pieces of about a fragment's length however the client has cut it."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.is_valid = True
        """Whether it is UTF-8 so far."""
        self._undecoded = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def add(self, data: bytes, *, is_last: bool) -> None:
        self._undecoded += data
        if is_last or len(self._undecoded) >= FRAGMENT_BYTES:
            try:
                self.pieces.append(self._decoder.decode(self._undecoded, is_last))
            except UnicodeDecodeError:
                self.is_valid = False
            self._undecoded.clear()
