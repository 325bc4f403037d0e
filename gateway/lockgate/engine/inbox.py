"""The place where a transport leaves what an engine sent, for the one reader of a stream."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from lockgate import awake
from lockgate.errors import ReplicaFault, RequestStalled

Item = TypeVar("Item")

_SHORTEST_TIMER_SECONDS = 0.005
_EXCUSED_SECONDS = 1.0


class Inbox(Generic[Item]):
    """Passes items from one or more senders to one reader, and fails the reader if the engine is silent for too long.

    Senders call `put`, and then `finish` or `fail`. The reader calls `feed`, and then `close`. Only the time that the
    reader spends waiting counts as silence, so a slow client does not make the engine look stalled. Nor does a pause of
    the gateway itself.
    """

    def __init__(self, first_seconds: float, stall_seconds: float, senders: int = 1) -> None:
        """The first item may take `first_seconds`, and each later one `stall_seconds`."""
        self.items: list[Item] = []
        """What has arrived while the reader was not waiting."""
        self.paused: list[Callable[[], object]] = []
        """How to resume each sender that waits for the reader to catch up."""
        self._loop = asyncio.get_running_loop()
        self._senders = senders
        self._fault: ReplicaFault | None = None
        self._take: Callable[[list[Item]], bool] | None = None
        self._reader_error: Exception | None = None
        self._wants_pause = False
        self._waiter: asyncio.Future[None] | None = None
        self._first_seconds = first_seconds
        self._stall_seconds = stall_seconds
        self._heard = False
        self._excuse: Callable[[], bool] | None = None
        self._waiting_since = time.monotonic()
        # One timer serves the whole stream, because setting one for each read would cost more than the read.
        self._timer = self._loop.call_later(min(first_seconds, stall_seconds), self._check_silence)

    def put(self, items: list[Item]) -> None:
        """Runs a waiting reader's `take` here and now, because waking its task would cost more than the work."""
        waiter = self._waiter
        if waiter is None or waiter.done() or self._take is None:
            self.items += items
            return
        try:
            if self._give(self._take, items):
                self._wants_pause = True
                self._wake()
        except Exception as error:
            self.fail_reader(error)

    async def wait_for_reader(self) -> None:
        """Holds a sender back until the reader has taken all the items and waits for more."""
        caught_up = asyncio.Event()
        self.paused.append(caught_up.set)
        await caught_up.wait()

    def finish(self) -> None:
        """Notes that one sender has no more to send."""
        self._senders -= 1
        self._wake()

    def fail(self, fault: ReplicaFault) -> None:
        """Has `feed` raise the first such fault, once the reader has taken what came before it."""
        self._fault = self._fault or fault
        self._wake()

    def fail_reader(self, error: Exception) -> None:
        """Has `feed` raise, at once, an error that is not the engine's."""
        self._reader_error = error
        self._wake()

    async def feed(self, take: Callable[[list[Item]], bool]) -> bool:
        """Gives `take` the items as they come. Returns True once `take` does, and False once all senders finish."""
        self._take = take
        while True:
            if self._reader_error:
                raise self._reader_error
            if self._wants_pause:
                self._wants_pause = False
                return True
            if self.items:
                items = self.items
                self.items = []
                self._wants_pause = self._give(take, items)
            elif self._fault:
                raise self._fault
            elif not self._senders:
                return False
            else:
                while self.paused:
                    self.paused.pop()()
                self._waiting_since = time.monotonic()
                self._waiter = self._loop.create_future()
                await self._waiter

    def excuse_silence(self, excuse: Callable[[], bool]) -> None:
        self._excuse = excuse

    def close(self) -> None:
        self._timer.cancel()
        # These refer back to the stream, which would then wait for the garbage collector.
        self._take = None
        self._excuse = None
        self._reader_error = None
        self._fault = None

    def _give(self, take: Callable[[list[Item]], bool], items: list[Item]) -> bool:
        self._heard = True
        self._waiting_since = time.monotonic()
        return take(items)

    def _wake(self) -> None:
        waiter = self._waiter
        self._waiter = None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _check_silence(self) -> None:
        patience = self._stall_seconds if self._heard else self._first_seconds
        silence = awake.seconds_since(self._waiting_since) if self._waiter else 0
        if silence < patience:
            self._check_again_in(patience - silence)
        elif not self._heard:
            self.fail(RequestStalled("first_token_timeout", "The engine gave no first token in time."))
        elif silence < self._first_seconds and self._excuse and self._excuse():
            self._check_again_in(_EXCUSED_SECONDS)
        else:
            self.fail(RequestStalled("engine_stalled", "The engine stopped sending tokens."))

    def _check_again_in(self, seconds: float) -> None:
        # An item may come at any moment, and the stall limit applies from then on.
        seconds = min(max(seconds, _SHORTEST_TIMER_SECONDS), self._stall_seconds)
        self._timer = self._loop.call_later(seconds, self._check_silence)
