"""Where a transport leaves what an engine sent, for the one task that reads it."""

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
        self._waiter: asyncio.Future[None] | None = None
        self._patience = first_seconds
        self._stall_seconds = stall_seconds
        self._heard = False
        self._waiting_since = self._loop.time()
        # One timer for the whole stream: setting one for each read would cost more than the read.
        self._timer = self._loop.call_later(min(first_seconds, stall_seconds), self._check_silence)

    def put(self, items: list[Item]) -> None:
        self.items += items
        self._wake()

    def finish(self) -> None:
        """One sender has no more to send."""
        self._senders -= 1
        self._wake()

    def fail(self, fault: ReplicaFault) -> None:
        self._fault = self._fault or fault
        self._wake()

    async def read(self) -> list[Item]:
        while not self.items:
            if self._fault:
                raise self._fault
            if not self._senders:
                return []
            while self.paused:
                self.paused.pop()()
            self._waiting_since = self._loop.time()
            self._waiter = self._loop.create_future()
            await self._waiter
        self._heard, self._patience = True, self._stall_seconds
        items, self.items = self.items, []
        return items

    def close(self) -> None:
        self._timer.cancel()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _check_silence(self) -> None:
        left = self._patience - (self._loop.time() - self._waiting_since if self._waiter else 0)
        if left > 0:
            self._timer = self._loop.call_later(min(max(left, 0.005), self._stall_seconds), self._check_silence)
        elif self._heard:
            self.fail(EngineSilent("engine_stalled", "The engine stopped sending tokens."))
        else:
            self.fail(EngineSilent("first_token_timeout", "The engine gave no first token in time."))
