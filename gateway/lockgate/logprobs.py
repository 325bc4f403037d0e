"""Log probabilities, packed into arrays. As objects they would take twenty times the memory."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, compress, pairwise
from typing import Self, TypeVar

from msgspec import Struct

# An id and a value.
ENTRY_BYTES = 12
# This id fills the places of a token that has fewer alternatives than the others.
ABSENT = -1
_ENTRIES_AT_A_TIME = 256

Entry = TypeVar("Entry")
MakeEntries = Callable[[list[int], list[bytes], list[float]], Iterable[Entry]]
"""Makes entries from their ids, their bytes and their log probabilities."""


class TokenLogprob(Struct, gc=False):
    """A token with its log probability, and the likeliest tokens at its place."""

    id: int
    piece: bytes
    logprob: float | None
    """None for a prompt's first token."""
    alternatives: Sequence["TokenLogprob"] = ()


def _no_piece(token: int) -> bytes:
    return b""


class Logprobs:
    """A run of scored tokens. Each has `width` entries: its own, and then those of its alternatives."""

    __slots__ = ("ids", "piece", "values", "width")

    def __init__(self, width: int = 1, piece: Callable[[int], bytes] = _no_piece) -> None:
        self.width = width
        self.piece = piece
        """Gives a token's bytes."""
        self.ids = array("i")
        self.values = array("d")
        """NaN stands for None."""

    def __len__(self) -> int:
        return len(self.ids) // self.width

    def __iter__(self) -> Iterator[TokenLogprob]:
        for token, alternatives in self.rows(partial(map, TokenLogprob)):
            token.alternatives = alternatives
            if math.isnan(token.logprob or 0):
                token.logprob = None
            yield token

    def __iadd__(self, later: "Logprobs") -> Self:
        """Adds a run of the same width. An empty run takes on the other's width and pieces."""
        if later.ids:
            self.width = later.width
            self.piece = later.piece
            self.ids += later.ids
            self.values += later.values
        return self

    def rows(self, make: MakeEntries[Entry]) -> Iterator[tuple[Entry, list[Entry]]]:
        """Each token's entry, and those of its alternatives.

        `make` is given many entries at once, since a Python call for each would cost more than all the rest.
        """
        width = self.width
        step = width * max(1, _ENTRIES_AT_A_TIME // width)
        for begin in range(0, len(self.ids), step):
            ids = self.ids[begin : begin + step].tolist()
            values = self.values[begin : begin + step].tolist()
            starts: Sequence[int] = range(0, len(ids) + 1, width)
            if ABSENT in ids:
                is_present = [token != ABSENT for token in ids]
                starts = list(accumulate(is_present, initial=0))[::width]
                ids = list(compress(ids, is_present))
                values = list(compress(values, is_present))
            entries = list(make(ids, list(map(self.piece, ids)), values))
            for start, end in pairwise(starts):
                yield entries[start], entries[start + 1 : end]

    def since(self, start: int) -> "Logprobs":
        """The tokens from this place on."""
        return self._sliced(slice(start * self.width, None), self.width) if start else self

    def between(self, start: int, end: int) -> "Logprobs":
        return self._sliced(slice(start * self.width, end * self.width), self.width)

    def bare(self) -> "Logprobs":
        """The tokens without their alternatives."""
        return self._sliced(slice(None, None, self.width), 1) if self.width > 1 else self

    def narrowed(self, alternatives: int) -> "Logprobs":
        """The tokens with at most this many of their alternatives."""
        width = 1 + alternatives
        if width >= self.width:
            return self
        narrowed = Logprobs(width, self.piece)
        for start in range(0, len(self.ids), self.width):
            narrowed.ids += self.ids[start : start + width]
            narrowed.values += self.values[start : start + width]
        return narrowed

    def select(self, places: Iterable[int]) -> "Logprobs":
        selected = Logprobs(self.width, self.piece)
        for place in places:
            selected += self._sliced(slice(place * self.width, (place + 1) * self.width), self.width)
        return selected

    def token_ids(self) -> list[int]:
        return self.ids[:: self.width].tolist()

    def total(self) -> float:
        """The log probability of the whole run."""
        return sum(self.values[:: self.width])

    def _sliced(self, entries: slice, width: int) -> "Logprobs":
        sliced = Logprobs(width, self.piece)
        sliced.ids = self.ids[entries]
        sliced.values = self.values[entries]
        return sliced
