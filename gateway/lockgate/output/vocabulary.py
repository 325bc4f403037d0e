"""The bytes that each token stands for.

Joining them and decoding as UTF-8 takes linear time whatever the model writes. The tokenizer's own stream decoder
holds back, and decodes again at each step, any output that ends in U+FFFD.
"""

import re
from collections.abc import Callable, Set

from tokenizers import CompiledTokenizer

Spelling = Callable[[int], bytes]

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level vocabularies write printable bytes as themselves, and the others as U+0100 onwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))
}


class Vocabulary:
    def __init__(self, tokenizer: CompiledTokenizer, *, byte_level: bool) -> None:
        self._tokenizer = tokenizer
        self._byte_level = byte_level
        self._added = {id: token.content for id, token in tokenizer.added_tokens.items()}
        # Some decoders treat a text's first token differently, so a token is decoded after another.
        self._before = self.encode("a")
        self._before_length = len(tokenizer.decode(self._before, False))
        self.piece = self.spelling(frozenset())
        spaced = self.encode(" a")
        self.pads_start = b"".join(map(self.piece, spaced)).decode() != tokenizer.decode(spaced, False)
        """A text's first token carries a space that is no part of the text, as in SentencePiece."""

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def spelling(self, hidden: Set[int]) -> Spelling:
        table = _Table(self._look_up)
        table.update(dict.fromkeys(hidden, b""))
        return table.__getitem__

    def _look_up(self, id: int) -> bytes:
        if id in self._added:
            return self._added[id].encode()
        token = self._tokenizer.id_to_token(id)
        if token is None:
            return b""
        if self._byte_level and all(char in _BYTE_OF for char in token):
            return bytes(_BYTE_OF[char] for char in token)
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        return self._tokenizer.decode([*self._before, id], False)[self._before_length :].encode()


class _Table(dict[int, bytes]):
    """Filled as tokens are met, so it never outgrows the vocabulary."""

    def __init__(self, look_up: Spelling) -> None:
        self._look_up = look_up

    def __missing__(self, id: int) -> bytes:
        piece = self._look_up(id)
        if piece:
            self[id] = piece
        return piece
