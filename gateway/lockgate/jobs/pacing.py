"""How many tokens an engine is asked to put in one event. Each event costs it and the gateway a write and a read.

The first token always comes alone and at once.
"""

# The longest gap between two events that is aimed at.
QUIET_SECONDS = 0.016
BUSY_SECONDS = 0.07
UNWATCHED_SECONDS = 1.0
BUSY_REQUESTS = 32

# The choice lasts for the whole request, and a loaded engine is several times slower than an idle one.
MAX_WATCHED = 4
MAX_UNWATCHED = 64


def stream_interval(token_seconds: float | None, running: int, *, streamed: bool, may_end_early: bool) -> int:
    if streamed and running < BUSY_REQUESTS:
        seconds, most = QUIET_SECONDS, MAX_WATCHED
    elif streamed or may_end_early:
        # Tokens past a stop string or a tool limit are wasted GPU time.
        seconds, most = BUSY_SECONDS, MAX_WATCHED
    else:
        seconds, most = UNWATCHED_SECONDS, MAX_UNWATCHED
    if token_seconds is None:
        return 1 if streamed else MAX_WATCHED
    return most if token_seconds * most <= seconds else max(1, int(seconds / token_seconds))
