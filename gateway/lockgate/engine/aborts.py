"""Aborts that are on their way to an engine."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from lockgate.errors import ReplicaFault

# A batch has a thousand candidates to abort. Opening a connection for each at once would stall the event loop.
AT_A_TIME = 16


class Aborts:
    """Runs each abort as a task of its own, because the request that asks for one is often being cancelled."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._places = asyncio.Semaphore(AT_A_TIME)

    def send(self, abort: Awaitable[object]) -> None:
        task = asyncio.create_task(self._in_turn(abort))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        """Waits until every abort has been answered or has failed."""
        await asyncio.gather(*self._tasks)

    async def _in_turn(self, abort: Awaitable[object]) -> None:
        async with self._places:
            # Nobody waits for the result, and the health checks notice an engine that does not answer.
            with suppress(ReplicaFault):
                await abort
