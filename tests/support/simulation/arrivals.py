"""Requests that arrive at set times, whatever becomes of the earlier ones."""

import asyncio
import math
import time
from dataclasses import dataclass

from lockgate.errors import Unavailable
from lockgate.replicas.prefix_index import BLOCK_TOKENS, FIRST_ENDS
from lockgate.scheduling.demand import Demand, Needs
from lockgate.tenants import ANONYMOUS, Tenant
from tests.support.replicas import MODEL


@dataclass(eq=False)
class Arrival:
    """One request, and what became of it. Its times count from when it arrived."""

    at: float
    prompt_tokens: int
    answer_tokens: int
    tenant: Tenant = ANONYMOUS
    block_ids: tuple = ()
    """Equal ids stand for an equal prefix. With none, the prompt is like no other."""
    waited: float = math.inf
    first_token: float = math.inf
    ended: float = math.inf
    is_refused: bool = False

    @property
    def is_on_target(self):
        return self.first_token <= 2 and self.ended - self.first_token <= 0.1 * max(1, self.answer_tokens - 1)

    def demand(self):
        ends = [*FIRST_ENDS[1:], *range(FIRST_ENDS[-1] + BLOCK_TOKENS, self.prompt_tokens + 1, BLOCK_TOKENS)]
        keys = [
            hash((self.block_ids[(end - 1) // BLOCK_TOKENS] if self.block_ids else self.at, end))
            for end in ends
            if end <= self.prompt_tokens
        ]
        return Demand(Needs(MODEL), 1, self.prompt_tokens, keys[::-1], self.answer_tokens)


async def offer(fleet, arrivals):
    """Ends when every request has been answered or refused."""

    async def ask(arrival):
        asked = time.monotonic()
        try:
            request, arrival.waited = await fleet.any_gateway().answer(
                arrival.tenant, arrival.demand(), arrival.answer_tokens
            )
            arrival.first_token = request.first_token_at - asked
        except Unavailable:
            arrival.is_refused = True
        arrival.ended = time.monotonic() - asked

    began = time.monotonic()
    async with asyncio.TaskGroup() as asking:
        for arrival in sorted(arrivals, key=lambda each: each.at):
            await asyncio.sleep(began + arrival.at - time.monotonic())
            asking.create_task(ask(arrival))
