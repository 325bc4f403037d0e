"""The per-token path: from the frames of one engine call to the client."""

import time
from collections.abc import Callable, Sequence

from lockgate.engine.transport import EngineStream, RawFrame
from lockgate.engine.validator import Delta, Validator
from lockgate.events import Usage
from lockgate.jobs.candidate import Candidate
from lockgate.jobs.delivery import Delivery
from lockgate.jobs.holding import Holding
from lockgate.metrics import Stopwatch, Timings
from lockgate.scheduling.reservation import Reservation


class Relay:
    """Reads one engine call to its end. All that one read brought takes one synchronous pass and one write."""

    def __init__(
        self,
        *,
        validator: Validator,
        candidates: Sequence[Candidate],
        reservation: Reservation,
        delivery: Delivery,
        holding: Holding,
        usage: Callable[[], Usage],
        stopwatch: Stopwatch,
        timings: Timings,
    ) -> None:
        self.validator = validator
        self.last_read = 0.0
        """When the engine last sent a valid frame. It is 0 until the first."""
        self._candidates = candidates
        self._reservation = reservation
        self._delivery = delivery
        self._holding = holding
        self._usage = usage
        self._stopwatch = stopwatch
        self._timings = timings
        self._sent = time.monotonic()
        self._unstarted = set(range(len(candidates)))

    async def run(self, stream: EngineStream) -> None:
        """Raises GatewayError unless every candidate has finished or was ended by the gateway."""
        validator = self.validator
        holding = self._holding
        self._stream = stream
        stream.excuse_silence(self._may_be_silent)
        try:
            while await stream.feed(self._take) and validator.open:
                stream.charge_backlog(holding.memory)
                await self._delivery.drain()
                if holding.room < 0:
                    await holding.wait_to_grow()
            validator.end()
        finally:
            stream.close(validator.unfinished() if validator.open else ())
        if holding.room < 0:
            await holding.wait_to_grow()

    def _take(self, frames: list[RawFrame]) -> bool:
        """True if reading must pause: the client is slow, memory is short, or nothing more is wanted."""
        validator = self.validator
        delivery = self._delivery
        deltas = validator.check(frames)
        for delta in deltas:
            unwanted = self._candidates[delta.index].take(delta, delivery.events)
            if unwanted and not delta.finish:
                validator.drop(delta.index)
                self._stream.abort(delta.index)
        # The last events wait until the engine's stream has ended, since what follows could still fail the request.
        must_pause = delivery.send(self._usage, last=False) if validator.open else bool(validator.dropped)

        # The client has its token before anything is counted.
        self._count(deltas)
        return must_pause or (self._holding.room < 0 and bool(validator.open))

    def _count(self, deltas: Sequence[Delta]) -> None:
        reservation = self._reservation
        replica = reservation.replica
        now = replica.vitals.last_frame = time.monotonic()
        if not self.last_read:
            self._stopwatch.first_token(now, self._timings)
            if deltas:
                reservation.found_cached(deltas[0].cached_tokens)
            if replica.vitals.status is None:
                self._time_prefill(now)
        elif self._delivery.sink:
            self._timings.token_gap.observe(now - self.last_read)

        holding = self._holding
        unstarted = self._unstarted
        started = 0
        tokens = 0
        for delta in deltas:
            if unstarted and delta.index in unstarted:
                unstarted.remove(delta.index)
                started += 1
            else:
                tokens += len(delta.ids)
            holding.room -= len(delta.ids) * holding.token_bytes + holding.frame_bytes
            if delta.finish and delta.meta and isinstance(delta.meta.routed_experts, str):
                holding.room -= len(delta.meta.routed_experts)
        if tokens:
            reservation.decoded(tokens, now)
            if len(self._candidates) == 1:
                replica.pace.observe(now - self.last_read, tokens)
        elif not self.last_read and not self.validator.open and len(deltas) == 1 and len(deltas[0].ids) > 1:
            # An answer that came in one read shows at least how fast the engine is.
            replica.pace.observe(now - self._sent, len(deltas[0].ids))
        self.last_read = now
        if holding.room < 0:
            holding.grow()
        # Once the engine has finished them all, the release that follows settles the rest.
        if not self.validator.open and not self.validator.dropped:
            return
        if started:
            reservation.start_candidates(started)
        if len(self._candidates) > 1:
            ended = sum(1 for delta in deltas if self._candidates[delta.index].finish)
            if ended:
                reservation.end_candidates(ended)

    def _time_prefill(self, now: float) -> None:
        """An engine that gives no reports shows its speed by its first tokens. A batch's first says too little."""
        if len(self._candidates) == 1 and self._reservation.prefill_tokens:
            self._reservation.replica.vitals.time_prefill(self._reservation.prefill_tokens, now - self._sent)

    def _may_be_silent(self) -> bool:
        """Whether the stream has a reason to have stalled: a first token that is still due, or a busy engine."""
        awaits_first_tokens = len(self._unstarted) == self.validator.open
        return awaits_first_tokens or self._reservation.replica.may_keep_requests_waiting()
