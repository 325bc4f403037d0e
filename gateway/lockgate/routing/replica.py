"""One engine, as this gateway knows it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Literal

from lockgate.engine.transport import EngineInfo, Transport
from lockgate.prompt.model import Model
from lockgate.routing.prefix_index import PrefixIndex, stable_hash
from lockgate.table import ReplicaReport


class Pace:
    """The recent time between a stream's tokens."""

    def __init__(self) -> None:
        self._seconds = self._tokens = 0.0

    def observe(self, seconds: float, tokens: int) -> None:
        self._seconds = 0.98 * self._seconds + seconds
        self._tokens = 0.98 * self._tokens + tokens

    @property
    def token_seconds(self) -> float | None:
        return self._seconds / self._tokens if self._tokens else None


class Replica:
    # Known once it has been ready.
    info: EngineInfo
    model: Model
    weights: str
    """A generation continues only on a replica with the same model and weights."""

    def __init__(self, name: str, url: str, transport: Transport) -> None:
        self.name = name
        self.name_hash = stable_hash(name)
        self.url = url
        self.transport = transport
        self.adapters: frozenset[str] = frozenset()
        self.state: Literal["checking", "ready", "failed"] = "checking"
        self.reason: str | None = None
        self.message: str | None = None
        self.ejected = asyncio.Event()
        self.retired = False
        """It has left the route table, and only finishes what it has."""
        self.ready_since = 0.0
        """On `time.monotonic`."""
        self.vector_width: int | None = None
        self.capacity = 0
        self.running = 0
        """Candidates that this gateway has on it."""
        self.remote_running = 0
        """Those that other gateways have on it."""
        self.queued_prefill = 0
        """Uncached prompt tokens of all gateways' requests that have had no first token."""
        self.own_prefill = 0
        """This gateway's part of them."""
        self.index = PrefixIndex()
        self.in_foreign_share = False
        """Gateways that hear each other share the replicas out, and each favours its own."""
        self.pace = Pace()

    @property
    def has_room(self) -> bool:
        return self.running + self.remote_running < self.capacity

    def add_remote_load(self, running: int, prefill: int) -> None:
        self.remote_running += running
        self.queued_prefill += prefill

    def mark_ready(self) -> None:
        self.state, self.reason, self.message = "ready", None, None
        self.ready_since = time.monotonic()
        self.index.limit_tokens(self.info.cache_tokens)
        self.ejected.clear()

    def mark_failed(self, reason: str, message: str) -> None:
        self.state, self.reason, self.message = "failed", reason, message
        if reason == "Unreachable":
            # Most likely it is restarting, and will have an empty cache.
            self.index.clear()
        self.ejected.set()

    def report(self) -> ReplicaReport:
        return ReplicaReport(state=self.state, reason=self.reason, message=self.message, running=self.running)


OnChange = Callable[[Replica, Sequence[int]], None]
"""Hears that this gateway's load on a replica has changed, and the prefix keys that were used on it, if any."""


class Lease:
    """One attempt's share of a replica's load. It is released exactly once."""

    __slots__ = ("_on_change", "_prefill", "_prefix_keys", "_width", "replica")

    def __init__(
        self, replica: Replica, width: int, prefill: int, prefix_keys: Sequence[int], on_change: OnChange
    ) -> None:
        self.replica = replica
        self._width = width
        self._prefill = prefill
        self._prefix_keys = prefix_keys
        self._on_change = on_change
        replica.running += width
        replica.own_prefill += prefill
        replica.queued_prefill += prefill

    def first_token(self) -> None:
        if self._prefill:
            self._end_prefill()
            self._on_change(self.replica, ())

    def release(self) -> None:
        self.replica.running -= self._width
        self._end_prefill()
        # An engine keeps a prompt while it runs, so its age in the cache counts from now.
        self._on_change(self.replica, self._prefix_keys if self.replica.state == "ready" else ())

    def _end_prefill(self) -> None:
        self.replica.own_prefill -= self._prefill
        self.replica.queued_prefill -= self._prefill
        self._prefill = 0
