"""Which gateway's waiting request is next on a rank that several gateways share.

A gateway sees room come free before its peers do. Without claims, the one with the longest queue would keep a rank
for itself, whatever the priorities of the requests that wait at the others.
"""

import time
from typing import NamedTuple

# A gateway that stops renewing its claim, because it hangs, loses it.
LIFETIME_SECONDS = 2.5
RENEW_SECONDS = 0.5


class Precedence(NamedTuple):
    """A request's place under the queue's rule. The lowest goes first."""

    is_new: bool
    negated_priority: int
    is_not_resident: bool
    running: int
    """The candidates that its key runs through its gateway."""
    gateway: str
    """The gateway's id, which settles ties so that two gateways do not take the same room."""


class Claims:
    """For each gateway, the precedence of its first request that waits for this rank."""

    def __init__(self) -> None:
        self.own: Precedence | None = None
        self._published = 0.0
        self._peers: dict[str, tuple[Precedence, float]] = {}

    @property
    def are_contested(self) -> bool:
        return bool(self._peers)

    def set_own(self, precedence: Precedence | None) -> bool:
        """True if the peers must be told."""
        now = time.monotonic()
        if precedence == self.own and (precedence is None or now - self._published < RENEW_SECONDS):
            return False
        self.own = precedence
        self._published = now
        return True

    def set_peer(self, peer: str, precedence: Precedence | None) -> None:
        if precedence is None:
            self._peers.pop(peer, None)
        else:
            self._peers[peer] = (precedence, time.monotonic())

    def outrank(self, precedence: Precedence) -> bool:
        """Whether a request at another gateway goes before this one."""
        oldest = time.monotonic() - LIFETIME_SECONDS
        return any(other < precedence and heard > oldest for other, heard in self._peers.values())
