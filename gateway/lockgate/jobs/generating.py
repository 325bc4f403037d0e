"""A generation's way from engine events to output events. A buffered answer is the same stream, collected."""

import time

from lockgate.engine.transport import EngineCall, EngineStream, RawFrame
from lockgate.engine.validator import Validator
from lockgate.errors import EngineInterrupted, ReplicaFault
from lockgate.events import Event, Outcome, Sink, Usage
from lockgate.generation import Completion
from lockgate.jobs.candidate import Candidate
from lockgate.jobs.pacing import stream_interval
from lockgate.jobs.plan import Plan
from lockgate.jobs.workers import off_loop
from lockgate.routing.admission import Ticket
from lockgate.routing.fleet import Target
from lockgate.routing.placement import Demand
from lockgate.routing.replica import Lease
from lockgate.tenants import Caller, mix_salt


class GenerationJob:
    def __init__(self, plan: Plan, target: Target, caller: Caller, sink: Sink | None, arrived: float) -> None:
        generation = plan.generation
        self.answered = False
        """Whether an engine has sent a valid event."""
        self.delivered = False
        self.prompt_tokens = sum(map(len, plan.prepared.prompts))
        self._plan = plan
        self._target = target
        self._session = caller.session
        self._sink = sink
        self._arrived = arrived
        self._samples = generation.best_of or generation.n
        self._replica = ""
        self._replica_answered = False
        self._salt = caller.tenant.cache_salt
        if generation.cache_salt:
            self._salt = mix_salt(f"{self._salt} {generation.cache_salt}")
        self._start()

    def demand(self) -> Demand:
        unfinished = [candidate for candidate in self._candidates if not candidate.finish]
        prompts = [each.context() for each in unfinished] if self.delivered else self._plan.prepared.prompts
        near = self._plan.generation.near
        return Demand(prompts, len(unfinished), self._salt, self._target.adapter, self._session, near)

    async def attempt(self, lease: Lease, ticket: Ticket) -> None:
        self._replica, self._replica_answered = lease.replica.name, False
        # There is a second call for candidates whose grammar begins after their reasoning.
        while unfinished := [candidate for candidate in self._candidates if not candidate.finish]:
            call = self._call(unfinished, lease)
            stream = await lease.replica.transport.generate(call, self._target.backend.limits)
            grammar = next((each.reader.constraint for each in unfinished if each.reader.constraint), None)
            validator = Validator(
                call,
                vocab_size=self._target.revision.model.vocab_size,
                incremental=lease.replica.info.incremental,
                blame=grammar.param if grammar else self._plan.prompt_param,
            )
            try:
                await self._relay(stream, validator, unfinished, lease, ticket)
            except ReplicaFault as fault:
                # A grammar can leave no token to draw, which SGLang reports as an abort or as bad numbers.
                if grammar and fault.rule in (3, 8):
                    fault.blameless = True
                # A connection that breaks after the last terminal has cost nothing.
                if validator.open or fault.rule or not isinstance(fault, EngineInterrupted):
                    raise
            finally:
                stream.close(validator.unfinished() if validator.open else ())

    def recover(self, fault: ReplicaFault) -> bool:
        if not self.delivered:
            self._start()
            return True
        # A fault after the last terminal leaves nothing to continue, and must not pass for a good ending.
        unfinished = [candidate for candidate in self._candidates if not candidate.finish]
        # A bad answer casts doubt only on the tokens of the replica that gave it.
        tokens_stand = fault.tokens_stand or not self._replica_answered
        return tokens_stand and bool(unfinished) and all(each.can_continue() for each in unfinished)

    async def conclude(self) -> Outcome:
        """Once every candidate has finished and the engine's stream has ended."""
        generation, candidates, out = self._plan.generation, self._candidates, self._out
        collected: list[list[Event]] = [[] for _ in candidates]
        choices = [candidate.close(out, events) for candidate, events in zip(candidates, collected, strict=True)]
        for candidate in candidates:
            if candidate.reader.needs_check:
                await off_loop(candidate.reader.check)
        if not self._sink:
            for event in out:
                collected[event.candidate].append(event)
        elif self._deliver(self._sink, last=True):
            await self._sink.drain()
        if self._samples > generation.n:
            choices = [choices[index] for index in self._best(generation.n)]
        return Outcome(choices, self.usage(), self._replica)

    def usage(self) -> Usage:
        """Each prompt once, and all that was generated."""
        candidates, samples = self._candidates, self._samples
        if len(candidates) == 1:
            return candidates[0].usage()
        # A prompt's later candidates find it cached by the first.
        groups = (candidates[start : start + samples] for start in range(0, len(candidates), samples))
        return Usage(
            self.prompt_tokens,
            sum(
                min((each.cached_tokens for each in group if each.cached_tokens is not None), default=0)
                for group in groups
            ),
            sum(len(candidate.reader.ids) for candidate in candidates),
            sum(candidate.reader.reasoning_tokens for candidate in candidates),
        )

    def _start(self) -> None:
        plan, samples = self._plan, self._samples
        self._out: list[Event] = []
        self._candidates = [
            Candidate(plan, self._target.revision, index, *divmod(index, samples))
            for index in range(len(plan.budgets) * samples)
        ]

    def _call(self, candidates: list[Candidate], lease: Lease) -> EngineCall:
        generation = self._plan.generation
        interval = stream_interval(
            lease.replica.pace.token_seconds,
            self._target.backend.admission.requests,
            streamed=self._sink is not None,
            may_end_early=candidates[0].reader.may_end_early,
        )
        logprobs = generation.logprobs
        score_prompt = (
            logprobs is not None
            and isinstance(generation.input, Completion)
            and generation.input.echo
            and any(candidate.cached_tokens is None for candidate in candidates)
        )
        if logprobs is None and self._samples > generation.n:
            logprobs = 0
        requests = [candidate.request(interval) for candidate in candidates]
        return EngineCall(requests, logprobs, score_prompt, self._salt, self._target.adapter)

    async def _relay(
        self, stream: EngineStream, validator: Validator, candidates: list[Candidate], lease: Lease, ticket: Ticket
    ) -> None:
        backend, replica, sink, out = self._target.backend, lease.replica, self._sink, self._out
        paced, last_read = len(candidates) == 1, 0.0

        def take(frames: list[RawFrame]) -> bool:
            """The per-token path: for all that one read brought, one pass and one write. True if it must not go on."""
            nonlocal last_read
            deltas = validator.check(frames)
            now = time.monotonic()
            is_first, self.answered, self._replica_answered = not self.answered, True, True
            for delta in deltas:
                if paced and last_read:
                    replica.pace.observe(now - last_read, len(delta.ids))
                if candidates[delta.index].take(delta, out) and not delta.finish:
                    validator.drop(delta.index)
                    stream.abort(delta.index)
            if not validator.open:
                pause = bool(validator.dropped)
            else:
                pause = bool(sink and out and self._deliver(sink, last=False))
            # The client has its token before anything is counted.
            if is_first:
                backend.first_token_seconds.observe(now - self._arrived)
            if not last_read:
                lease.first_token()
                ticket.first_token()
            elif sink:
                backend.token_gap_seconds.observe(now - last_read)
            last_read = now
            return pause

        while await stream.feed(take) and validator.open and sink:
            await sink.drain()
        validator.end()

    def _deliver(self, sink: Sink, *, last: bool) -> bool:
        if not self.delivered:
            self.delivered = True
            sink.begin(self.usage())
        events = self._out.copy()
        self._out.clear()
        return sink.send(events, last=last)

    def _best(self, keep: int) -> list[int]:
        """For each prompt, the candidates with the highest mean log probability per token."""
        means = [each.logprob_sum / max(1, len(each.reader.ids)) for each in self._candidates]
        groups = (range(start, start + self._samples) for start in range(0, len(means), self._samples))
        return [index for group in groups for index in sorted(group, key=lambda index: -means[index])[:keep]]
