"""What a test can ask of the next answer. `after` counts the tokens that each candidate has sent."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cut:
    """Drops the connection, as a killed engine does."""

    after: int = 0


@dataclass(frozen=True)
class End:
    """Ends the stream cleanly, with no terminal event."""

    after: int = 0
    done: bool = True


@dataclass(frozen=True)
class Stall:
    """Goes silent, even to aborts, until the client leaves."""

    after: int = 0


@dataclass(frozen=True)
class Abort:
    """An `abort` terminal in HTTP 200: 400 is a rejected grammar with its junk token, 503 a full queue."""

    after: int = 0
    status: int | None = None
    message: str = "Aborted"
    candidate: int | None = None
    """The only one to fail. The default is all."""


@dataclass(frozen=True)
class HttpError:
    status: int = 500
    body: object = "Internal Server Error"


@dataclass(frozen=True)
class Rewrite:
    """Sends `change(events)` in place of the events. Bytes in the result go out as they are, the rest as JSON."""

    change: Callable[[list[dict]], object]
    done: bool = True


@dataclass(frozen=True)
class Raw:
    """The whole body of an HTTP 200."""

    body: bytes


Fault = Cut | End | Stall | Abort | HttpError | Rewrite | Raw


@dataclass
class Gate:
    """Holds every answer that was given it, until released or aborted."""

    after: int = 0
    arrivals: int = 0
    opened: Future = field(default_factory=Future)

    def release(self):
        if not self.opened.done():
            self.opened.set_result(None)


@dataclass(frozen=True)
class Answer:
    candidates: Sequence[str | Sequence[int]] = ()
    """Text or ids for each candidate, followed by the end token. The last one repeats; none means unscripted."""
    pace: float = 0
    """Seconds between tokens."""
    delay: float = 0
    """Seconds before the first token."""
    gate: Gate | None = None
    fault: Fault | None = None
    split: int | None = None
    """Writes the body in pieces of this many bytes."""
    logprobs: Sequence[float] = ()
    """For each candidate, the log probability of its every token. The default is `logprob_of`."""
    cached_tokens: int = 0
