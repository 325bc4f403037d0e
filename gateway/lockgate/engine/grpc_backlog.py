"""Charges a request for what libcurl holds of an answer that is not being read.

libcurl lets an engine send 10 MB ahead on each call, and has no setting for less that would not slow the call down.
"""

import asyncio
from collections.abc import Callable

from lockgate.engine.grpc_calls import Call
from lockgate.errors import GatewayError
from lockgate.memory.budget import Account

MEASURE_SECONDS = 0.25
# A socket's buffer would hold this much too, so it ends no answer.
HARMLESS_BYTES = 2**18


class BacklogCharge:
    """Keeps an account in step with one call's backlog, until it is closed."""

    def __init__(self, rpc: Call, memory: Account, give_up: Callable[[GatewayError], None]) -> None:
        """`give_up` must close the call. It is called if the budget is overdrawn, since a pause would not help."""
        self._rpc = rpc
        self._memory = memory
        self._give_up = give_up
        self._charged_bytes = 0
        self._timer = asyncio.get_running_loop().call_later(MEASURE_SECONDS, self._measure)

    def close(self) -> None:
        self._timer.cancel()
        self._charge(0)

    def _measure(self) -> None:
        budget = self._memory.budget
        self._charge(self._rpc.backlog_bytes)
        if self._charged_bytes > HARMLESS_BYTES and budget.held > budget.capacity:
            self._give_up(budget.full())
        else:
            self._timer = asyncio.get_running_loop().call_later(MEASURE_SECONDS, self._measure)

    def _charge(self, size: int) -> None:
        """The bytes are in memory already, so they count whether or not they fit."""
        self._memory.budget.change(self._memory, size - self._charged_bytes)
        self._charged_bytes = size
