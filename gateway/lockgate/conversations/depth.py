"""Learns how many times its stated size an engine's cache really holds, as it does with a second cache in host memory.

The evidence is the engine's own count of a returning conversation's cached tokens, against the gateway's estimate.
"""

# A smaller difference comes of counting in blocks, or of the engine evicting in another order.
MIN_SURPRISE_SHARE = 0.5
MAX_DEPTH = 16.0
# Letting too many in loses far more than letting too few in, so a miss counts for this many hits.
MISS_WEIGHT = 1.5


def revised_depth(depth: float, *, history: int, expected: int, found: int, cache_tokens: int) -> float:
    """The depth after a turn that had this much history, of which so much was expected and found in the cache."""
    surprise = min(found, history) - min(expected, history)
    if abs(surprise) < MIN_SURPRISE_SHARE * history:
        return depth
    weight = 1 if surprise > 0 else MISS_WEIGHT
    return min(max(depth + weight * surprise / cache_tokens, 1.0), MAX_DEPTH)
