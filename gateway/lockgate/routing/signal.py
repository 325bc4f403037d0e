"""A counter that tasks can wait on."""

import asyncio
from contextlib import suppress


class Signal:
    def __init__(self) -> None:
        self.serial = 0
        self._event = asyncio.Event()

    def fire(self) -> None:
        self.serial += 1
        self._event.set()
        self._event.clear()

    async def wait(self, seconds: float | None) -> None:
        """Until it next fires, or for this long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()
