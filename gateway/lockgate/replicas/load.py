"""How much work a rank has: from this gateway, from its peers, and from anyone else."""

import time
from copy import copy

from msgspec import Struct

from lockgate.replicas.blocks import SharedBlocks
from lockgate.replicas.costs import Costs

# After a run of prefill, an engine's streams get it to themselves for this part of the time that the run took.
REST_SHARE = 0.1
MAX_REST_SECONDS = 0.5
# An engine's streams stand still for no longer than this, or than one prompt. A run of half as long earns them a rest.
MAX_RUN_SECONDS = 1.3
# However slow an engine is, it may prefill this much at a time, which is about two of its chunks.
MIN_RUN_TOKENS = 16_384
# Streams that fell further behind than this have ended before they could make up for it.
MAX_DEBT_SECONDS = 10.0


class Share(Struct, gc=False, array_like=True):
    """One sender's part of a rank's load."""

    candidates: int = 0
    prefill_tokens: int = 0
    """The uncached prompt tokens of candidates that have had no first token."""
    cache_tokens: int = 0
    """The cache memory that the candidates take, and are expected to take."""


class PrefillRun:
    """The prompt tokens that were sent to an engine since its streams last moved.

    SGLang decodes nothing while it has something to prefill, so this is the gap that its streams will see.
    """

    def __init__(self, costs: Costs) -> None:
        self.tokens = 0
        self.ends_at = 0.0
        """When the engine should have prefilled all that it was sent, by `time.monotonic`."""
        self.share = 1.0
        """The part of the engine's time that prefill may take if its streams are to keep their pace."""
        self.repaid_at = 0.0
        """When the streams will have made up for all the prefill so far, by `time.monotonic`."""
        self.rest_until = 0.0
        """Until then, by `time.monotonic`, no long prompt should begin another run."""
        self._costs = costs
        self._began = 0.0
        self._grew = 0.0

    @property
    def max_tokens(self) -> float:
        return max(MAX_RUN_SECONDS * self._costs.prefill_rate, MIN_RUN_TOKENS)

    def grow(self, tokens: int) -> None:
        now = self._grew = time.monotonic()
        if not self.tokens:
            self._began = now
        self.tokens += tokens
        seconds = tokens / self._costs.prefill_rate
        self.ends_at = max(self.ends_at, now) + seconds
        self.repaid_at = min(max(self.repaid_at, now) + seconds / self.share, now + MAX_DEBT_SECONDS)

    def tokens_left(self, queued_tokens: int) -> float:
        """How much of the prompts that have had no first token is yet to be prefilled."""
        expected = (self.ends_at - time.monotonic()) * self._costs.prefill_rate
        # An engine that has overrun the estimate is as likely to go on overrunning it.
        return min(abs(expected), queued_tokens)

    def end(self, *, has_streams: bool) -> None:
        """The engine has nothing left to prefill."""
        if has_streams and 2 * self.tokens >= self.max_tokens:
            now = time.monotonic()
            self.rest_until = now + min(REST_SHARE * (now - self._began), MAX_REST_SECONDS)
        self.tokens = 0
        self.ends_at = 0.0

    def interrupt(self, seen_since: float, queued_tokens: int) -> None:
        """The engine was seen doing something else, so whatever it was sent before that moment stalls no stream."""
        self.tokens = 0 if self._grew < seen_since else min(self.tokens, queued_tokens)
        self._began = max(self._began, seen_since)


class Load:
    """All the work on one rank.

    This gateway's share is written only by its reservations. The others are what its peers have said, and what the
    engine reports beyond all of those.
    """

    def __init__(self, costs: Costs) -> None:
        self.own = Share()
        self.total = Share()
        self.starting = 0
        """This gateway's requests that have had no first token."""
        self.run = PrefillRun(costs)
        self.blocks = SharedBlocks()
        """The prompts of this gateway's running requests."""
        self._peers: dict[str, Share] = {}
        self._unheard = Share()
        self._peak = Share()
        """The highest total since the engine's last report."""

    @property
    def peer_candidates(self) -> int:
        return sum(share.candidates for share in self._peers.values())

    @property
    def has_unheard(self) -> bool:
        """Whether the engine has reported work that no gateway has told this one of."""
        return self._unheard != Share()

    def add_own(self, candidates: int, prefill_tokens: int, cache_tokens: int) -> None:
        self._add(self.own, candidates, prefill_tokens, cache_tokens)

    def set_peer(self, peer: str, share: Share) -> None:
        """Replaces what this peer said last."""
        self._replace(self._peers.setdefault(peer, Share()), share)

    def forget_peer(self, peer: str) -> None:
        self._replace(self._peers.pop(peer, Share()), Share())

    def set_reported(self, reported: Share) -> None:
        """Takes the engine's own count. It may be a moment old, so it is compared with the most that was known."""
        peak = self._peak
        before = self._unheard
        unheard = Share(
            candidates=max(0, reported.candidates - (peak.candidates - before.candidates)),
            prefill_tokens=max(0, reported.prefill_tokens - (peak.prefill_tokens - before.prefill_tokens)),
            cache_tokens=max(0, reported.cache_tokens - (peak.cache_tokens - before.cache_tokens)),
        )
        self._replace(self._unheard, unheard)
        self._peak = copy(self.total)

    def _replace(self, share: Share, by: Share) -> None:
        self._add(
            share,
            by.candidates - share.candidates,
            by.prefill_tokens - share.prefill_tokens,
            by.cache_tokens - share.cache_tokens,
        )

    def _add(self, share: Share, candidates: int, prefill_tokens: int, cache_tokens: int) -> None:
        """Changes one share, and the total with it."""
        total = self.total
        peak = self._peak
        if candidates or cache_tokens:
            share.candidates += candidates
            share.cache_tokens += cache_tokens
            total.candidates += candidates
            total.cache_tokens += cache_tokens
            if total.candidates > peak.candidates:
                peak.candidates = total.candidates
            if total.cache_tokens > peak.cache_tokens:
                peak.cache_tokens = total.cache_tokens
        if prefill_tokens:
            share.prefill_tokens += prefill_tokens
            total.prefill_tokens += prefill_tokens
            if total.prefill_tokens > peak.prefill_tokens:
                peak.prefill_tokens = total.prefill_tokens
            if prefill_tokens > 0:
                self.run.grow(prefill_tokens)
            elif not total.prefill_tokens:
                self.run.end(has_streams=total.candidates > 0)


class Pace:
    """The recent time between two tokens of a stream on one replica."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._tokens = 0.0

    def observe(self, seconds: float, tokens: int) -> None:
        self._seconds = 0.98 * self._seconds + seconds
        self._tokens = 0.98 * self._tokens + tokens

    @property
    def token_seconds(self) -> float | None:
        return self._seconds / self._tokens if self._tokens else None
