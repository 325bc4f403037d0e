"""Tokenizing and detokenizing texts of megabytes, a slice at a time.

A tokenizer takes up to 40 bytes for each character that it is given at once, and cannot be stopped halfway.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from tokenizers import CompiledTokenizer

from lockgate.errors import PromptTooLong
from lockgate.output.vocabulary import Vocabulary
from lockgate.token_ids import TokenIds, ids_of, packed
from lockgate.workers import stop_if_abandoned

LONG_CHARACTERS = 2**20
LONG_IDS = 2**15

_SLICE = 2**18
# No token reaches further than this across a cut.
_CONTEXT = 512
_TRIES = 64
_IDS_IN_A_PART = 2048
_BEFORE_A_WORD = re.compile(r"(?<=\S)(?= \S)")


def encode_long(tokenizer: CompiledTokenizer, text: str, *, add_start: bool, limit: int, param: str) -> TokenIds:
    """The ids that the whole text would get. It is refused as soon as they are more than `limit`."""
    ids, last_ids = _special_ids(tokenizer) if add_start else (packed([]), packed([]))
    start = 0
    while start < len(text):
        stop_if_abandoned()
        end = _cut_near(tokenizer, text, start + _SLICE)
        ids += _encode_within(tokenizer, text, start, end)
        if len(ids) + len(last_ids) > limit:
            tokens = (len(ids) + len(last_ids)) * len(text) // end
            raise PromptTooLong(tokens, limit, param, estimated=end < len(text))
        start = end
    ids += last_ids
    return ids


def _special_ids(tokenizer: CompiledTokenizer) -> tuple[TokenIds, TokenIds]:
    """What the tokenizer puts before a text and after it."""
    plain = _plain_ids(tokenizer, "a")
    whole = ids_of(tokenizer.encode("a", add_special_tokens=True))
    place = whole.index(plain[0])
    return whole[:place], whole[place + len(plain) :]


def _cut_near(tokenizer: CompiledTokenizer, text: str, place: int) -> int:
    """A place that no token spans. Only in a very long run of one character may there be none."""
    if place + _SLICE // 2 >= len(text):
        return len(text)
    between_words = (match.start() for match in _BEFORE_A_WORD.finditer(text, place, place + _SLICE // 4))
    for cut in (*islice(between_words, _TRIES), *range(place, place + 2 * _TRIES)):
        before = _plain_ids(tokenizer, text[cut - _CONTEXT : cut])
        if _plain_ids(tokenizer, text[cut - _CONTEXT : cut + _CONTEXT])[: len(before)] == before:
            return cut
    return place


def _encode_within(tokenizer: CompiledTokenizer, text: str, start: int, end: int) -> TokenIds:
    """A slice is encoded after what comes before it, because some tokenizers put a space before every text."""
    context = text[max(0, start - _CONTEXT) : start]
    before = _plain_ids(tokenizer, context)
    ids = _plain_ids(tokenizer, context + text[start:end])
    return ids[len(before) :] if ids[: len(before)] == before else _plain_ids(tokenizer, text[start:end])


def _plain_ids(tokenizer: CompiledTokenizer, text: str) -> TokenIds:
    return ids_of(tokenizer.encode(text, add_special_tokens=False))


class SpelledText:
    """The text of many ids, in parts that are made each time that it is gone through."""

    def __init__(self, ids: Sequence[int], vocabulary: Vocabulary) -> None:
        self._ids = ids
        self._vocabulary = vocabulary

    def __iter__(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        for start in range(0, len(self._ids), _IDS_IN_A_PART):
            part = decoder.decode(b"".join(map(self._vocabulary.piece, self._ids[start : start + _IDS_IN_A_PART])))
            yield part.removeprefix(" ") if not start and self._vocabulary.pads_start else part
        yield decoder.decode(b"", final=True)
