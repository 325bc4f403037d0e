"""Puts a huge text together without keeping Python's lock for long.

One emoji makes Python keep four bytes for each character, and `str.join` fills all of them in one go: 80 ms for the
largest text that a body can have. Python's C API can fill a new text piece by piece.
"""

import ctypes
from collections.abc import Sequence
from ctypes import PYFUNCTYPE, c_ssize_t, c_uint32, c_void_p, py_object

# A text may be filled only while it has one reference, so until then it is handled as an address.
_new_text = PYFUNCTYPE(c_void_p, c_ssize_t, c_uint32)(("PyUnicode_New", ctypes.pythonapi))
_copy_characters = PYFUNCTYPE(c_ssize_t, c_void_p, c_ssize_t, py_object, c_ssize_t, c_ssize_t)(
    ("PyUnicode_CopyCharacters", ctypes.pythonapi)
)
_drop_reference = PYFUNCTYPE(None, c_void_p)(("Py_DecRef", ctypes.pythonapi))

PIECE_CHARACTERS = 2**18


class TextInPieces:
    """A text as pieces, each of which is only as wide as its own characters."""

    def __init__(self, text: str) -> None:
        starts = range(0, len(text), PIECE_CHARACTERS)
        self._pieces: Sequence[str] = [text[start : start + PIECE_CHARACTERS] for start in starts]
        self._widest = max((max(piece) for piece in self._pieces if not piece.isascii()), default="a")
        self._whole: str | None = None

    def whole(self) -> str:
        """Other threads run between the pieces. The text is built once, however often it is asked for."""
        if self._whole is None:
            self._whole = self._join()
            self._pieces = ()
        return self._whole

    def _join(self) -> str:
        address = _new_text(sum(map(len, self._pieces)), ord(self._widest))
        try:
            filled = 0
            for piece in self._pieces:
                filled += _copy_characters(address, filled, piece, 0, len(piece))
            text: str = ctypes.cast(address, py_object).value
            return text
        finally:
            _drop_reference(address)
