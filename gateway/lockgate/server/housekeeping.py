"""Keeps the memory budget in step with what the process really has, and collects garbage when that is cheap."""

import asyncio
import gc
import sys
import time
from collections import deque

from lockgate import metrics
from lockgate.memory.budget import MIB, Budget
from lockgate.memory.process import resident_bytes, return_free_memory, tune_allocator
from lockgate.worker_process import WorkerProcess

INTERVAL_SECONDS = 0.25
# This share of the limit is left for the kernel's socket buffers, and for copies that last a moment.
MARGIN_SHARE = 0.1
# Light answers may go this far into the margin while heavy work has more than it accounts for.
OVERDRAFT_SHARE = MARGIN_SHARE / 2
# However many tokenizers are loaded, light requests are still served.
LEAST_CAPACITY_BYTES = 16 * MIB
# While requests hold less than this, the process counts as idle.
IDLE_BYTES = 8 * MIB
# When the process has this much that no request accounts for, it is probably garbage or free.
UNEXPLAINED_BYTES = 32 * MIB
TIDY_SECONDS = 2
# Memory is given back a little after a request ends, so the least of several measurements is the idle process's own.
IDLE_MEASUREMENTS = 8

# A full collection walks all that requests hold. It waits until that is little, unless it is long overdue.
CHEAP_COLLECTION_BYTES = 32 * MIB
DUE_AFTER_COLLECTIONS = 100
OVERDUE_AFTER_COLLECTIONS = 5000
_NEVER = 2**31 - 1


def tune_interpreter() -> None:
    tune_allocator()
    # Requests free their objects by reference count, so frequent collections only walk live streams.
    gc.set_threshold(10_000, 2, _NEVER)
    # The event loop takes Python's lock anew for each socket, and waits this long each time a worker thread has it.
    sys.setswitchinterval(0.0005)


class Housekeeper:
    """Gives the budget what the limit leaves after the process's own needs, such as its code and its tokenizers."""

    def __init__(self, budget: Budget, limit: int) -> None:
        self._budget = budget
        self._usable = int(limit * (1 - MARGIN_SHARE))
        self._overdraft = int(limit * OVERDRAFT_SHARE)
        WorkerProcess.ceiling = self._usable
        self._idle_bytes = resident_bytes()
        """What the process has when it holds no request. Worker processes can be stopped, and do not count."""
        self._idle_measurements: deque[int] = deque(maxlen=IDLE_MEASUREMENTS)
        self._tidied_at = 0.0
        self._resize()
        metrics.MEMORY_BUDGET.set_function(lambda: budget.capacity)
        metrics.MEMORY_HELD.set_function(lambda: budget.held)
        metrics.MEMORY_WAITING.set_function(lambda: budget.waiting)

    async def run_forever(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL_SECONDS)
            await WorkerProcess.stop_resting(is_memory_short=self._budget.waiting > 0)
            if self._is_collection_due():
                gc.collect()
            unexplained = resident_bytes() - self._budget.held - self._idle_bytes
            if unexplained > UNEXPLAINED_BYTES:
                await self._tidy()
            self._resize()

    def _is_collection_due(self) -> bool:
        is_cheap = self._budget.held < CHEAP_COLLECTION_BYTES
        return gc.get_count()[2] >= (DUE_AFTER_COLLECTIONS if is_cheap else OVERDUE_AFTER_COLLECTIONS)

    async def _tidy(self) -> None:
        is_idle = self._budget.held < IDLE_BYTES
        if is_idle or time.monotonic() - self._tidied_at > TIDY_SECONDS:
            gc.collect(2 if self._budget.held < CHEAP_COLLECTION_BYTES else 1)
            await asyncio.to_thread(return_free_memory)
            self._tidied_at = time.monotonic()

    def _resize(self) -> None:
        budget = self._budget
        resident = resident_bytes()
        workers_bytes = WorkerProcess.resident_bytes()
        if budget.held < IDLE_BYTES or resident < self._idle_bytes:
            self._idle_measurements.append(resident)
            self._idle_bytes = min(self._idle_measurements)
        # What requests hold beyond their accounts, or a tokenizer that was loaded meanwhile, shrinks the budget.
        own_bytes = max(self._idle_bytes, resident + workers_bytes - budget.held)
        budget.resize(
            capacity=max(LEAST_CAPACITY_BYTES, self._usable - own_bytes),
            idle_capacity=max(LEAST_CAPACITY_BYTES, self._usable - self._idle_bytes),
            unused=self._usable - resident,
            overdraft=self._overdraft,
        )
