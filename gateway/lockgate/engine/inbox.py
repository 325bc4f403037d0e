"""Where a transport leaves what an engine sent, for the one reader of a stream."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from lockgate.errors import EngineSilent, ReplicaFault

Item = TypeVar("Item")


class Inbox(Generic[Item]):
    """Only the time that the reader spends waiting counts as the engine's silence, so a slow client is no stall."""

    def __init__(self, first_seconds: float, stall_seconds: float, senders: int = 1) -> None:
        self.items: list[Item] = []
        self.paused: list[Callable[[], object]] = []
        """How to resume each sender that waits for the reader to catch up."""
        self._loop = asyncio.get_running_loop()
        self._senders = senders
        self._fault: ReplicaFault | None = None
        self._take: Callable[[list[Item]], bool] | None = None
        self._error: Exception | None = None
        self._wants_pause = False
        self._waiter: asyncio.Future[None] | None = None
        self._first_seconds = first_seconds
        self._stall_seconds = stall_seconds
        self._heard = False
        self._waiting_since = self._loop.time()
        # One timer for the whole stream: setting one for each read would cost more than the read.
        self._timer = self._loop.call_later(min(first_seconds, stall_seconds), self._check_silence)

    def put(self, items: list[Item]) -> None:
        """A reader that is waiting gets them here and now, since waking its task would cost more than the work."""
        waiter = self._waiter
        if not (waiter and self._take) or waiter.done():
            self.items += items
            return
        try:
            if self._give(self._take, items):
                self._wants_pause = True
                self._wake()
        except Exception as error:
            self._error = error
            self._wake()

    def finish(self) -> None:
        """One sender has no more to send."""
        self._senders -= 1
        self._wake()

    def fail(self, fault: ReplicaFault) -> None:
        self._fault = self._fault or fault
        self._wake()

    async def feed(self, take: Callable[[list[Item]], bool]) -> bool:
        """True once `take` returns True; False when every sender has finished."""
        self._take = take
        while True:
            if self._error:
                raise self._error
            if self._wants_pause:
                self._wants_pause = False
                return True
            if self.items:
                items, self.items = self.items, []
                self._wants_pause = self._give(take, items)
            elif self._fault:
                raise self._fault
            elif not self._senders:
                return False
            else:
                while self.paused:
                    self.paused.pop()()
                self._waiting_since = self._loop.time()
                self._waiter = self._loop.create_future()
                await self._waiter

    def close(self) -> None:
        self._timer.cancel()
        # These refer back to the stream, which would then wait for the garbage collector.
        self._take = self._error = self._fault = None

    def _give(self, take: Callable[[list[Item]], bool], items: list[Item]) -> bool:
        self._heard, self._waiting_since = True, self._loop.time()
        return take(items)

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _check_silence(self) -> None:
        patience = self._stall_seconds if self._heard else self._first_seconds
        left = patience - (self._loop.time() - self._waiting_since if self._waiter else 0)
        if left > 0:
            self._timer = self._loop.call_later(min(max(left, 0.005), self._stall_seconds), self._check_silence)
        elif self._heard:
            self.fail(EngineSilent("engine_stalled", "The engine stopped sending tokens."))
        else:
            self.fail(EngineSilent("first_token_timeout", "The engine gave no first token in time."))
