"""A large batch goes to its engine in lots, each of which waits for room as any request does.

Sent whole, it would fill the engine's own queue, which knows nothing of keys, and stall the engine's streams for the
prefill of all its prompts. A lot does not wait for the ones before it to end, so the engine is still kept full.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from typing import TypeVar

from lockgate.errors import ReplicaLeft
from lockgate.jobs.candidate import Candidate
from lockgate.jobs.job import Finished, Resume, Step
from lockgate.replicas.replica import Replica
from lockgate.scheduling.reservation import Reservation

# A lot has up to this share of a rank's slots.
SLOT_SHARE = 0.25
# The prompts of a lot are prefilled in one run, for which the engine's streams stand still.
MAX_LOT_TOKENS = 32_768

Lot = list[Candidate]
AnyLot = TypeVar("AnyLot")


def lots_of(candidates: list[Candidate], replicas: Sequence[Replica]) -> list[Lot]:
    """The candidates of one prompt stay together, since the engine prefills it once for all of them."""
    capacity = max(rank.capacity for replica in replicas for rank in replica.ranks)
    lots: list[Lot] = []
    tokens = 0
    for _, of_one_prompt in groupby(candidates, key=lambda candidate: candidate.prompt_index):
        group = list(of_one_prompt)
        length = len(group[0].context())
        if lots and len(lots[-1]) + len(group) <= capacity * SLOT_SHARE and tokens + length <= MAX_LOT_TOKENS:
            lots[-1] += group
            tokens += length
        else:
            lots.append(group)
            tokens = length
    return lots


async def run_lots(
    lots: Sequence[AnyLot],
    first_reservation: Reservation,
    *,
    reserve: Callable[[AnyLot], Awaitable[Reservation | None]],
    run: Callable[[AnyLot, Reservation], Awaitable[Step]],
    at_once: int | None = None,
) -> Step:
    """The first lot that fails stops the others, and gives the step. No more than `at_once` lots run or wait."""
    one_waits_at_a_time = asyncio.Lock()
    places = asyncio.Semaphore(at_once or len(lots))

    async def reserve_and_run(lot: AnyLot) -> Step | None:
        async with places:
            async with one_waits_at_a_time:
                reservation = first_reservation if lot is lots[0] else await reserve(lot)
            if reservation is None:
                return None
            try:
                return await run(lot, reservation)
            finally:
                reservation.release()

    result: Step = Finished()
    tasks = [asyncio.create_task(reserve_and_run(lot)) for lot in lots]
    try:
        for ending in asyncio.as_completed(tasks):
            step = await ending
            if step is None:
                # The replica takes no new work. It finishes the lots that it has, and the rest go elsewhere.
                result = Resume(ReplicaLeft("engine_unreachable", "The engine left in the middle of a batch."))
            elif not isinstance(step, Finished):
                return step
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return result
