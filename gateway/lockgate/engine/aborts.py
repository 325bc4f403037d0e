"""Aborts that are on their way to an engine."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from lockgate.errors import ReplicaFault


class Aborts:
    """Each is a task of its own, since the request that asks for one is often being cancelled."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def send(self, call: Awaitable[object]) -> None:
        task = asyncio.create_task(_whatever_the_answer(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        await asyncio.gather(*self._tasks)


async def _whatever_the_answer(call: Awaitable[object]) -> None:
    with suppress(ReplicaFault):
        await call
