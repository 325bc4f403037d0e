"""Request bodies that come compressed."""

import zlib
from collections.abc import Iterable

from lockgate.errors import BadRequest, TooLarge, UnsupportedEncoding

# With this window, zlib takes the headers of both gzip and deflate.
_EITHER_HEADER = 32 + zlib.MAX_WBITS


def is_compressed(encoding: bytes) -> bool:
    """Reads a `Content-Encoding` header, and refuses an encoding that `inflate` does not know."""
    name = encoding.strip().lower()
    if name in (b"", b"identity"):
        return False
    if name in (b"gzip", b"x-gzip", b"deflate"):
        return True
    message = f"The body is encoded as {name[:40].decode('latin-1')!r}. Send it plain, or with gzip or deflate."
    raise UnsupportedEncoding("unsupported_encoding", message)


def inflate(pieces: Iterable[bytes], *, limit: int, piece_length: int) -> list[bytes]:
    """It never makes more than `limit` bytes and one piece, however much the body would inflate to."""
    inflater = zlib.decompressobj(_EITHER_HEADER)
    inflated = []
    size = 0
    for unread in pieces:
        while piece := _next_piece(inflater, unread, piece_length):
            inflated.append(piece)
            size += len(piece)
            if size > limit:
                raise TooLarge("request_too_large", f"A request body may have {limit} bytes once it is inflated.")
            unread = inflater.unconsumed_tail
    if not inflater.eof:
        raise _damaged()
    return inflated or [b""]


def _next_piece(inflater: "zlib._Decompress", unread: bytes, length: int) -> bytes:
    try:
        piece = inflater.decompress(unread, length)
    except zlib.error:
        raise _damaged() from None
    if inflater.unused_data:
        raise _damaged()
    return piece


def _damaged() -> BadRequest:
    return BadRequest("invalid_encoding", "The body is not one whole stream in its `Content-Encoding`.")
