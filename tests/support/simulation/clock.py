"""An event loop on which waiting takes no time."""

import asyncio
import selectors
from unittest.mock import patch


class _SkippingSelector(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        self.now += max(timeout or 0, 1e-6)
        return []


def run_in_virtual_time(coroutine):
    selector = _SkippingSelector()
    with (
        patch("time.monotonic", lambda: selector.now),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner,
    ):
        return runner.run(coroutine)
