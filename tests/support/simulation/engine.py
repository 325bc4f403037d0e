"""A model of SGLang's scheduler: it prefills before it decodes, and evicts the blocks that were used longest ago."""

import asyncio
import time
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field

from lockgate.engine.transport import EngineStatus
from lockgate.replicas.prefix_index import BLOCK_TOKENS, prefix_tokens
from tests.support.timed_engines import CACHE_TOKENS, Speeds

CHUNK_TOKENS = 8192
STEPS_PER_FRAME = 4


@dataclass(frozen=True)
class Hardware:
    cache_tokens: int = CACHE_TOKENS
    host_cache_tokens: int = 0
    """What a hierarchical cache holds. Its blocks come back at no cost."""
    slots: int = 1000
    speeds: Speeds = field(default_factory=Speeds)


@dataclass(eq=False)
class Request:
    demand: object
    answer_tokens: int
    reservation: object
    done: asyncio.Future
    made_tokens: int = 0
    cached_tokens: int = 0
    first_token_at: float = 0.0


class Engine:
    def __init__(self, hardware):
        self._hardware = hardware
        self._speeds = hardware.speeds
        self._waiting = deque()
        self._prefilling_tokens = 0
        self._starting = []
        self._running = []
        self._arrival = asyncio.Event()
        self._in_use = Counter()
        self._idle_blocks = OrderedDict()
        self._blocks = set()
        self._host_blocks = OrderedDict()
        self._totals = Counter()

    async def answer(self, demand, answer_tokens, reservation):
        request = Request(demand, answer_tokens, reservation, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._arrival.set()
        await request.done
        return request

    async def run(self):
        while True:
            if self._starting or (self._waiting and self._fits(self._waiting[0])):
                await self._prefill()
            elif self._running:
                await self._decode()
            else:
                self._arrival.clear()
                await self._arrival.wait()

    def status(self):
        totals = self._totals
        waiting_tokens = sum(each.demand.prompt_tokens - self._cached_tokens(each) for each in self._waiting)
        return EngineStatus(
            pulses=[time.monotonic()],
            running=len(self._running) + len(self._starting),
            waiting=len(self._waiting),
            prefill_tokens=waiting_tokens + self._prefilling_tokens,
            cache_tokens=self._used_tokens() + waiting_tokens,
            prefilled_tokens=totals["prefilled_tokens"],
            prefill_steps=totals["prefill_steps"],
            prefill_seconds=totals["prefill_seconds"],
            decode_steps=totals["decode_steps"],
            decode_seconds=totals["decode_seconds"],
        )

    async def _prefill(self):
        """One chunk. The prompts that end in it have their first tokens."""
        while self._waiting and self._prefilling_tokens < CHUNK_TOKENS and self._fits(self._waiting[0]):
            request = self._waiting.popleft()
            request.cached_tokens = self._cached_tokens(request)
            self._prefilling_tokens += request.demand.prompt_tokens - request.cached_tokens
            self._starting.append(request)
            self._take_blocks(request)
        tokens = min(self._prefilling_tokens, CHUNK_TOKENS)
        seconds = max(self._speeds.step_seconds, tokens / self._speeds.prefill_tokens_per_second)
        await asyncio.sleep(seconds)
        self._prefilling_tokens -= tokens
        self._totals.update(prefilled_tokens=tokens, prefill_steps=1, prefill_seconds=seconds)
        unfinished = [self._starting.pop()] if self._prefilling_tokens else []
        started = self._starting
        self._starting = unfinished
        self._running += started
        for request in started:
            request.first_token_at = time.monotonic()
            request.made_tokens = 1
            request.reservation.found_cached(request.cached_tokens)
            request.reservation.start_candidates(1)

    async def _decode(self):
        """The steps of one frame, or as many as begin before a request arrives."""
        context_tokens = sum(each.demand.prompt_tokens + each.made_tokens for each in self._running)
        speeds = self._speeds
        step_seconds = speeds.step_seconds + speeds.seconds_per_request * len(self._running)
        step_seconds += speeds.seconds_per_context_token * context_tokens
        began = time.monotonic()
        self._arrival.clear()
        frame_end = asyncio.get_running_loop().call_later(STEPS_PER_FRAME * step_seconds, self._arrival.set)
        await self._arrival.wait()
        frame_end.cancel()
        steps = min(STEPS_PER_FRAME, 1 + int((time.monotonic() - began) / step_seconds))
        await asyncio.sleep(began + steps * step_seconds - time.monotonic())
        self._totals.update(decode_steps=steps, decode_seconds=steps * step_seconds)
        for request in list(self._running):
            tokens = min(steps, request.answer_tokens - request.made_tokens)
            request.made_tokens += tokens
            request.reservation.decoded(tokens, time.monotonic())
            if request.made_tokens >= request.answer_tokens:
                self._running.remove(request)
                self._leave_blocks(request)
                request.done.set_result(None)

    def _cached_tokens(self, request):
        keys = request.demand.prefix_keys
        cached = max(prefix_tokens(keys, self._blocks), prefix_tokens(keys, self._host_blocks))
        return min(cached, request.demand.prompt_tokens - 1)

    def _used_tokens(self):
        return BLOCK_TOKENS * len(self._in_use) + sum(each.made_tokens for each in self._running)

    def _fits(self, request):
        needed = request.demand.prompt_tokens - prefix_tokens(request.demand.prefix_keys, self._in_use)
        return not self._in_use or self._used_tokens() + needed <= self._hardware.cache_tokens

    def _take_blocks(self, request):
        for key in _whole_blocks(request):
            self._in_use[key] += 1
            self._idle_blocks.pop(key, None)
        self._blocks.update(request.demand.prefix_keys)
        free_blocks = (self._hardware.cache_tokens - self._used_tokens()) // BLOCK_TOKENS
        while len(self._idle_blocks) > max(0, free_blocks):
            self._blocks.discard(self._idle_blocks.popitem(last=False)[0])

    def _leave_blocks(self, request):
        for key in _whole_blocks(request):
            self._in_use[key] -= 1
            if not self._in_use[key]:
                del self._in_use[key]
                self._idle_blocks[key] = None
        if self._hardware.host_cache_tokens:
            for key in request.demand.prefix_keys:
                self._host_blocks[key] = None
                self._host_blocks.move_to_end(key)
            while len(self._host_blocks) * BLOCK_TOKENS > self._hardware.host_cache_tokens:
                self._host_blocks.popitem(last=False)


def _whole_blocks(request):
    """The keys that stand for memory. The first blocks of a prompt are finer, so a few of their keys take none."""
    return request.demand.prefix_keys[: request.demand.prompt_tokens // BLOCK_TOKENS]
