"""Agents in a closed loop: each holds one conversation after another, and runs a tool between its turns."""

import asyncio
import itertools
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import mean

from lockgate.errors import Unavailable
from lockgate.replicas.prefix_index import BLOCK_TOKENS, FIRST_ENDS
from lockgate.scheduling.demand import Demand, Needs
from lockgate.tenants import ANONYMOUS, Tenant
from tests.support.replicas import MODEL
from tests.support.simulation.clock import run_in_virtual_time
from tests.support.simulation.engine import Hardware
from tests.support.simulation.fleet import Fleet

RAMP_SECONDS = 30
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Agents:
    count: int
    tenant: Tenant = ANONYMOUS
    opening_tokens: int = 25_000
    shared_tokens: int = 0
    """The part of the opening that all conversations have."""
    turn_tokens: int = 1300
    answer_tokens: int = 100
    turns: int = 20
    tool_seconds: Callable[[random.Random], float] = lambda chance: chance.uniform(1, 3)


@dataclass
class Result:
    """What the agents saw after the first third of the run."""

    seconds: float
    refused: int = 0
    turns_by_agent: Counter = field(default_factory=Counter)
    waits_by_group: dict = field(default_factory=lambda: defaultdict(list))
    longest_turn: float = 0.0
    """This one is of the whole run."""
    prompt_tokens: int = 0
    cached_tokens: int = 0

    @property
    def turns_a_second(self):
        return self.turns_by_agent.total() / self.seconds

    @property
    def longest_wait(self):
        return max(map(max, self.waits_by_group.values()))

    @property
    def least_share(self):
        return min(self.turns_by_agent.values()) / mean(self.turns_by_agent.values())


def simulate(groups, *, hardware=None, seconds=420, seed=0, beside=None, **fleet_options):
    """`beside` is a coroutine function that is given the fleet, and runs along with the agents."""

    async def run():
        fleet = Fleet(hardware or Hardware(), **fleet_options)
        result = Result(seconds * 2 / 3)
        crowd = _Crowd(fleet, result, counted_from=time.monotonic() + seconds / 3, seed=seed)
        clients = [
            crowd.agent(each, group, number) for group, each in enumerate(groups) for number in range(each.count)
        ]
        await fleet.run(clients + ([beside(fleet)] if beside else []), seconds)
        return result

    return run_in_virtual_time(run())


class _Crowd:
    def __init__(self, fleet, result, counted_from, seed):
        self._fleet = fleet
        self._result = result
        self._counted_from = counted_from
        self._seed = seed
        self._conversations = itertools.count(1)

    async def agent(self, agents, group, number):
        chance = random.Random(f"{self._seed} {group} {number}")
        self._result.turns_by_agent[group, number] = 0
        await asyncio.sleep(chance.uniform(0, RAMP_SECONDS))
        for conversation in self._conversations:
            for turn in range(1, 1 + round(agents.turns * chance.uniform(0.5, 1.5))):
                tokens = agents.opening_tokens + agents.turn_tokens * turn
                keys = _keys(conversation, tokens, agents.shared_tokens)
                await self._take_turn(
                    agents, group, number, Demand(Needs(MODEL), 1, tokens, keys, agents.answer_tokens)
                )
                await asyncio.sleep(agents.tool_seconds(chance))

    async def _take_turn(self, agents, group, number, demand):
        result = self._result
        asked = time.monotonic()
        while True:
            try:
                request, waited = await self._fleet.any_gateway().answer(agents.tenant, demand, agents.answer_tokens)
                break
            except Unavailable:
                result.refused += 1
                await asyncio.sleep(RETRY_SECONDS)
        result.longest_turn = max(result.longest_turn, time.monotonic() - asked)
        if time.monotonic() > self._counted_from:
            result.waits_by_group[group].append(waited)
            result.turns_by_agent[group, number] += 1
            result.prompt_tokens += demand.prompt_tokens
            result.cached_tokens += request.cached_tokens


def _keys(conversation, tokens, shared_tokens):
    ends = [*FIRST_ENDS[1:], *range(FIRST_ENDS[-1] + BLOCK_TOKENS, tokens + 1, BLOCK_TOKENS)]
    return [hash((conversation if end > shared_tokens else 0, end)) for end in reversed(ends) if end <= tokens]
