"""An estimate of what one engine's prefix cache holds: hashes of the prompts that were sent to it."""

import hashlib
import sys
import zlib
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import pairwise

from lockgate.token_ids import packed

# A prompt is hashed in blocks, which are finer at its start so that short chats are told apart too.
FIRST_ENDS = (0, 128, 192, 256, 384, 512, 768, 1024)
BLOCK_TOKENS = 512
# This bounds all replicas' indexes together. A block takes about 180 bytes, so this is about 55 MB.
MAX_BLOCKS = 300_000
_HASH_BYTES = 7
HASH_RANGE = 2 ** (8 * _HASH_BYTES)


def tokens_in(blocks: int) -> int:
    """The length of a prefix of this many blocks."""
    later = blocks + 1 - len(FIRST_ENDS)
    return FIRST_ENDS[blocks] if later <= 0 else FIRST_ENDS[-1] + later * BLOCK_TOKENS


@lru_cache(maxsize=1024)
def stable_hash(*parts: str | bytes | None) -> int:
    """A hash that is the same in every gateway process. Python's own is that only for integers and tuples of them."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=_HASH_BYTES).digest())


def prefix_keys(ids: Sequence[int], cache_salt: str | None, adapter: str | None) -> list[int]:
    """One key for each whole block, the last block's first. A key stands for all the tokens up to its block's end.

    Engines cache separately for each salt and adapter, so those give different keys.
    """
    keys: list[int] = []
    if len(ids) < FIRST_ENDS[1]:
        return keys
    key = stable_hash(cache_salt, adapter)
    ends = [end for end in FIRST_ENDS if end <= len(ids)]
    ends += range(FIRST_ENDS[-1] + BLOCK_TOKENS, len(ids) + 1, BLOCK_TOKENS)
    tokens = memoryview(packed(ids))
    for start, end in pairwise(ends):
        key = hash((key, zlib.crc32(tokens[start:end])))
        keys.append(key)
    keys.reverse()
    return keys


def prefix_tokens(keys: Sequence[int], known: Container[int]) -> int:
    """How much of a prompt is in the known blocks. Whenever a block is known, so must be all before it."""
    if not keys or keys[-1] not in known:
        return 0
    return tokens_in(len(keys) - bisect_left(keys, True, key=known.__contains__))


class PrefixIndex:
    """The blocks that one rank should have cached.

    Like the engine, it forgets the least recently used first, a prompt from its end, and none that is running.
    """

    def __init__(self, running: Container[int] = ()) -> None:
        """`running` has, at any time, the blocks of the prompts that are known to run there."""
        self._running = running
        self._blocks: OrderedDict[int, int] = OrderedDict()
        """Each block's key and its number of tokens, the oldest first."""
        self.has_overflowed = False
        """Whether it has forgotten any block for want of room."""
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
        return prefix_tokens(keys, self._blocks)

    def add(self, keys: Sequence[int]) -> None:
        blocks = self._blocks
        depth = len(keys)
        for key in keys:
            if key in blocks:
                blocks.move_to_end(key)
            else:
                tokens = BLOCK_TOKENS if depth >= len(FIRST_ENDS) else FIRST_ENDS[depth] - FIRST_ENDS[depth - 1]
                blocks[key] = tokens
                self._tokens += tokens
            depth -= 1
        self._evict()

    def snapshot(self) -> list[tuple[int, int]]:
        return list(self._blocks.items())

    def restore(self, snapshot: Sequence[tuple[int, int]]) -> None:
        """Takes another gateway's blocks, as older than its own."""
        own = self._blocks
        self._blocks = OrderedDict((key, tokens) for key, tokens in snapshot if key not in own)
        self._blocks.update(own)
        self._tokens = sum(self._blocks.values())
        self._evict()

    def clear(self) -> None:
        self._blocks.clear()
        self.has_overflowed = False
        self._tokens = 0

    def _evict(self) -> None:
        blocks = self._blocks
        # If one round through the blocks is not enough, running prompts go too, so that the limits hold.
        unseen = len(blocks)
        while self._tokens > self._max_tokens or len(blocks) > self._max_blocks:
            key, tokens = blocks.popitem(last=False)
            if unseen > 0 and key in self._running:
                blocks[key] = tokens
            else:
                self._tokens -= tokens
                self.has_overflowed = True
            unseen -= 1
