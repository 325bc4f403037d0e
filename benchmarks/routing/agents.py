"""Coding agents in a closed loop: each holds one conversation after another, and runs a tool between its turns."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

from msgspec import Struct

from benchmarks.client import Answer, WrongAnswer
from benchmarks.load import percentile
from benchmarks.routing.asking import Client, Messages, text
from tests.support.timed_engines import WORD, Hardware

OPENING_TOKENS = 25_000
TOOL_RESULT_TOKENS = 1200
ANSWER_TOKENS = 100
TURNS = range(10, 31)
BRANCHES = 2
BRANCH_TURNS = 3
SUMMARY_TOKENS = 2000
SHORT_CHAT_TOKENS = 200
SHORT_ANSWER_TOKENS = 16
RAMP_SECONDS = 30
RETRY_SECONDS = 2
WARM_UP_SHARE = 1 / 3

_ANSWER = {"role": "assistant", "content": WORD * ANSWER_TOKENS}


def quick_tool(chance: random.Random) -> float:
    return chance.uniform(1, 3)


def heavy_tailed_tool(chance: random.Random) -> float:
    """The median is 4.5 s, and one in twenty takes over 30 s."""
    return min(120, chance.lognormvariate(1.5, 1.2))


@dataclass(frozen=True)
class AgentLoad:
    """How many agents there are, how they behave, and what they run on."""

    title: str
    agents: int
    seconds: float = 300
    starts_midway: bool = True
    """Each agent's first conversation is already under way. Young ones are small, which would flatter a short run."""
    shared_tokens: int = 0
    """The part of the opening that all agents share."""
    tool_seconds: Callable[[random.Random], float] = quick_tool
    fork_chance: float = 0
    """After a turn, branches go on from the same history side by side, and the conversation waits for them."""
    compacts_after_turns: int | None = None
    """A summary then replaces all but the opening."""
    short_chats_per_second: float = 0
    hardware: Hardware = field(default_factory=Hardware)


class AgentFigures(Struct, frozen=True, tag=True):
    """What one contender's agents saw. The longest turn and the errors cover the warm-up too."""

    turns_per_second: float
    median_turn: float
    longest_turn: float
    least_served_share: float
    """The fewest turns that an agent got, as a share of the mean."""
    cache_hits: float
    p99_short_first_token: float | None
    errors: int


@dataclass
class _Request:
    """A turn or a short chat. Its time counts from its first try."""

    began: float
    first_token: float | None = None
    ended: float | None = None


@dataclass
class _Conversation:
    agent: int
    name: str
    chance: random.Random
    messages: list[Mapping[str, str]]

    def add_tool_result(self) -> None:
        self.messages.append({"role": "user", "content": text(self.chance, TOOL_RESULT_TOKENS)})


class Agents:
    """One contender's agents. With the same seed, an agent holds the same conversations with every contender."""

    def __init__(self, load: AgentLoad, client: Client, *, seed: str, names_sessions: bool) -> None:
        self._load = load
        self._client = client
        self._seed = seed
        self._names_sessions = names_sessions
        self._shared_opening = text(random.Random(seed), load.shared_tokens)
        self._counted_from = time.perf_counter() + load.seconds * WARM_UP_SHARE
        self._turns: list[_Request] = []
        self._short_chats: list[_Request] = []
        self._turns_by_agent: Counter[int] = Counter()

    async def run(self) -> AgentFigures:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._load.seconds), asyncio.TaskGroup() as tasks:
                tasks.create_task(self._send_short_chats())
                for agent in range(self._load.agents):
                    tasks.create_task(self._work(agent))
        return self._figures(now=time.perf_counter())

    async def _work(self, agent: int) -> None:
        await asyncio.sleep(RAMP_SECONDS * agent / self._load.agents)
        for number in itertools.count():
            name = f"{self._seed}-{agent}-{number}"
            chance = random.Random(name)
            opening = self._shared_opening + text(chance, OPENING_TOKENS - self._load.shared_tokens)
            conversation = _Conversation(agent, name, chance, [{"role": "system", "content": opening}])
            if number == 0 and self._load.starts_midway:
                # At any moment, an agent is likelier to be in a long conversation than in a short one.
                (turns,) = chance.choices(TURNS, weights=TURNS)
                past_turns = chance.randrange(turns)
            else:
                turns = chance.choice(TURNS)
                past_turns = 0
            await self._hold(conversation, turns, past_turns)

    async def _hold(self, conversation: _Conversation, turns: int, past_turns: int) -> None:
        compacts_after = self._load.compacts_after_turns
        for turn in range(turns):
            if compacts_after and turn and turn % compacts_after == 0:
                summary = {"role": "user", "content": text(conversation.chance, SUMMARY_TOKENS)}
                conversation.messages[1:] = [summary, _ANSWER]
            if turn < past_turns:
                conversation.add_tool_result()
                conversation.messages.append(_ANSWER)
                continue
            await self._take_turn(conversation)
            if conversation.chance.random() < self._load.fork_chance:
                names = [f"{conversation.name}-{turn}-{branch}" for branch in range(BRANCHES)]
                await asyncio.gather(*(self._branch(conversation, name) for name in names))
        await self._end(conversation)

    async def _branch(self, parent: _Conversation, name: str) -> None:
        branch = _Conversation(parent.agent, name, random.Random(name), list(parent.messages))
        for _ in range(BRANCH_TURNS):
            await self._take_turn(branch)
        await self._end(branch)

    async def _take_turn(self, conversation: _Conversation) -> None:
        conversation.add_tool_result()
        answer = await self._ask(self._turns, conversation.messages, ANSWER_TOKENS, self._session(conversation))
        if time.perf_counter() >= self._counted_from:
            self._turns_by_agent[conversation.agent] += 1
            self._client.count_usage(answer)
        conversation.messages.append(_ANSWER)
        await asyncio.sleep(self._load.tool_seconds(conversation.chance))

    def _session(self, conversation: _Conversation) -> dict[str, str]:
        return {"x-dynamo-session-id": conversation.name} if self._names_sessions else {}

    async def _end(self, conversation: _Conversation) -> None:
        """Dynamo's agent-aware router frees a conversation's room on this request, which reaches no engine."""
        if self._names_sessions:
            headers = self._session(conversation) | {"x-dynamo-session-final": "true"}
            with suppress(WrongAnswer):
                await self._client.post([{"role": "user", "content": "Done"}], 1, headers)

    async def _send_short_chats(self) -> None:
        chance = random.Random(f"{self._seed}-short")
        async with asyncio.TaskGroup() as tasks:
            while self._load.short_chats_per_second:
                await asyncio.sleep(chance.expovariate(self._load.short_chats_per_second))
                messages = [{"role": "user", "content": text(chance, SHORT_CHAT_TOKENS)}]
                tasks.create_task(self._ask(self._short_chats, messages, SHORT_ANSWER_TOKENS, headers={}))

    async def _ask(self, record: list[_Request], messages: Messages, tokens: int, headers: Mapping[str, str]) -> Answer:
        """A request that fails is an error, and is sent again."""
        request = _Request(began=time.perf_counter())
        record.append(request)
        answer = await self._client.ask(messages, tokens, headers)
        while answer is None:
            await asyncio.sleep(RETRY_SECONDS)
            answer = await self._client.ask(messages, tokens, headers)
        request.first_token = answer.reads[0]
        request.ended = answer.reads[-1]
        return answer

    def _figures(self, now: float) -> AgentFigures:
        """An unfinished request counts with the time that it has taken so far."""
        counted = [turn.ended - turn.began for turn in self._turns if turn.ended and turn.ended >= self._counted_from]
        short_chats = [chat for chat in self._short_chats if (chat.ended or now) >= self._counted_from]
        short_waits = [(chat.first_token or now) - chat.began for chat in short_chats]
        turns = [self._turns_by_agent[agent] for agent in range(self._load.agents)]
        return AgentFigures(
            turns_per_second=len(counted) / (now - self._counted_from),
            median_turn=percentile(counted, 0.5),
            longest_turn=max((turn.ended or now) - turn.began for turn in self._turns),
            least_served_share=min(turns) / (fmean(turns) or 1),
            cache_hits=self._client.cache_hits,
            p99_short_first_token=percentile(short_waits, 0.99) if short_waits else None,
            errors=self._client.errors,
        )
