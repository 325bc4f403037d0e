"""Real SGLang around a model that computes nothing and only takes the time that a GPU would.

The HTTP server, the queue, the radix cache, retraction and the load reports are SGLang's own, so claims about load can
be tested on a machine without a GPU. `scripts/timed-engines` starts some from the command line.
"""

from tests.support.timed_engines.engines import CACHE_TOKENS, TimedEngine, timed_engines
from tests.support.timed_engines.forked import (
    ForkedEngine,
    Hardware,
    forked_engines,
    install_timed_engines,
    most_late_seconds,
)
from tests.support.timed_engines.model import CONTEXT_TOKENS, WORD, Speeds

__all__ = [
    "CACHE_TOKENS",
    "CONTEXT_TOKENS",
    "WORD",
    "ForkedEngine",
    "Hardware",
    "Speeds",
    "TimedEngine",
    "forked_engines",
    "install_timed_engines",
    "most_late_seconds",
    "timed_engines",
]
