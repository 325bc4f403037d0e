"""The moments of a conversation's turn. Gateways tell each other of them, so all know the same working set.

A conversation has no id. A turn is known by its tip, a prefix key near the end of its prompt, and the next turn by
having that key among its own.
"""

from collections.abc import Sequence

from msgspec import Struct


class Returned(Struct, frozen=True, array_like=True, tag="returned"):
    """A request has arrived that continues an earlier turn."""

    earlier_tip: int


class Queued(Struct, frozen=True, array_like=True, tag="queued"):
    """A turn has begun to wait outside the working set."""

    wait_id: int
    wait_seconds: float
    """The longest that it may wait."""
    prefill_seconds: float
    tokens: int
    """The memory that it would add."""
    tenant: str
    priority: int


class Dequeued(Struct, frozen=True, array_like=True, tag="dequeued"):
    """A turn waits outside no longer."""

    wait_id: int


class Began(Struct, frozen=True, array_like=True, tag="began"):
    """A turn has been given a place on a rank."""

    rank: str
    prefix_keys: Sequence[int]
    tokens: int
    """The memory that its prompt and its answer will take."""
    tenant: str
    priority: int
    earlier_tip: int | None
    has_waited_outside: bool = False


class Ended(Struct, frozen=True, array_like=True, tag="ended"):
    """A turn has given its place back."""

    tip: int
    tenant: str


class Displaced(Struct, frozen=True, array_like=True, tag="displaced"):
    """A resting conversation has lost its room to another."""

    tip: int


class Resized(Struct, frozen=True, array_like=True, tag="resized"):
    """A turn has shown the caches to hold more or less than was thought."""

    depth: float
    """How many times their stated size they hold."""


Moment = Returned | Queued | Dequeued | Began | Ended | Displaced | Resized


def tip_of(prefix_keys: Sequence[int]) -> int:
    """The last block is left out, since a template may write the end of a prompt differently once it is history."""
    return prefix_keys[1]
