"""An estimate of what one engine's prefix cache holds: hashes of the prompts that were sent to it."""

import hashlib
import sys
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache

# A prompt is hashed in blocks, which are finer at its start so that short chats are told apart too.
FIRST_ENDS = (0, 128, 192, 256, 384, 512, 768, 1024)
BLOCK_TOKENS = 512
# For all replicas together. A block takes about 180 bytes, so this is about 55 MB.
MAX_BLOCKS = 300_000


def tokens_in(blocks: int) -> int:
    """The length of a prefix of this many blocks."""
    later = blocks + 1 - len(FIRST_ENDS)
    return FIRST_ENDS[blocks] if later <= 0 else FIRST_ENDS[-1] + later * BLOCK_TOKENS


@lru_cache(maxsize=1024)
def stable_hash(*parts: str | bytes | None) -> int:
    """The same in every gateway process, which Python's hash of a string is not. Its hash of integers is."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


def prefix_keys(ids: list[int], cache_salt: str | None, adapter: str | None) -> list[int]:
    """One key for each whole block, the last block's first. A key stands for all the tokens up to its block's end.

    Engines cache separately for each salt and adapter, so those give different keys.
    """
    keys: list[int] = []
    if len(ids) < FIRST_ENDS[1]:
        return keys
    key, start = stable_hash(cache_salt, adapter), 0
    while (end := tokens_in(len(keys) + 1)) <= len(ids):
        keys.append(key := hash((key, tuple(ids[start:end]))))
        start = end
    keys.reverse()
    return keys


class PrefixIndex:
    """Forgets the least recently used, and a prompt from its end, as the engine does."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[int, int] = OrderedDict()
        """From key to the block's tokens, oldest first."""
        self._tokens = 0
        self._max_tokens = sys.maxsize
        self._max_blocks = MAX_BLOCKS

    def limit_tokens(self, cache_tokens: int) -> None:
        self._max_tokens = cache_tokens
        self._evict()

    def limit_blocks(self, count: int) -> None:
        self._max_blocks = count
        self._evict()

    def cached_tokens(self, keys: Sequence[int]) -> int:
        # Whenever a block is held, so are all before it.
        return tokens_in(len(keys) - bisect_left(keys, True, key=self._blocks.__contains__))

    def add(self, keys: Sequence[int]) -> None:
        blocks, depth = self._blocks, len(keys)
        for key in keys:
            if key in blocks:
                blocks.move_to_end(key)
            else:
                blocks[key] = tokens = tokens_in(depth) - tokens_in(depth - 1)
                self._tokens += tokens
            depth -= 1
        self._evict()

    def snapshot(self) -> list[tuple[int, int]]:
        return list(self._blocks.items())

    def restore(self, snapshot: Sequence[tuple[int, int]]) -> None:
        """Takes another gateway's blocks, as older than its own."""
        own, self._blocks = self._blocks, OrderedDict(block for block in snapshot if block[0] not in self._blocks)
        self._blocks.update(own)
        self._tokens = sum(self._blocks.values())
        self._evict()

    def clear(self) -> None:
        self._blocks, self._tokens = OrderedDict(), 0

    def _evict(self) -> None:
        while self._tokens > self._max_tokens or len(self._blocks) > self._max_blocks:
            self._tokens -= self._blocks.popitem(last=False)[1]
