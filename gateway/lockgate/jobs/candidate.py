"""One candidate answer: what to ask an engine for next, and what its tokens become."""

from collections.abc import Sequence
from typing import Literal

from lockgate.engine.logprobs import Scores
from lockgate.engine.sampling import candidate_seed
from lockgate.engine.transport import EngineRequest, new_rid
from lockgate.engine.validator import Delta
from lockgate.events import Choice, Echo, Event, TokenLogprob, Tokens, Usage
from lockgate.generation import Chat, Completion
from lockgate.jobs.plan import Plan
from lockgate.routing.backend import Revision

BANNED = -100


class Candidate:
    def __init__(self, plan: Plan, revision: Revision, index: int, prompt: int, sample: int) -> None:
        """It is the `sample`th answer to the `prompt`th prompt, and the `index`th of the request."""
        self.reader = plan.prepared.reader(index, prompt)
        self.prompt = plan.prepared.prompts[prompt]
        self.finish: Literal["stop", "length"] | None = None
        self.cached_tokens: int | None = None
        self.logprob_sum = 0.0
        self._plan = plan
        self._revision = revision
        self._index = index
        self._prompt_index = prompt
        self._sample = sample
        self._budget = plan.budgets[prompt]
        self._reported = 0
        self._unreported_scores: list[Scores] = []

    def context(self) -> list[int]:
        return self.prompt + self.reader.ids if self.reader.ids else self.prompt

    def request(self, stream_interval: int) -> EngineRequest:
        """For the rest of the answer."""
        sampling, reader = self._plan.generation.sampling, self.reader
        made = len(reader.ids)
        params = {**self._plan.params, "max_new_tokens": self._budget - made, "stream_interval": stream_interval}
        if sampling.seed is not None:
            params["sampling_seed"] = candidate_seed(sampling.seed, self._sample)
        if sampling.min_tokens and sampling.min_tokens > made:
            params["min_new_tokens"] = sampling.min_tokens - made
        if reader.constraint:
            params[reader.constraint.kind] = reader.constraint.source
        if reader.banned_ids:
            params["logit_bias"] = params.get("logit_bias", {}) | {str(token): BANNED for token in reader.banned_ids}
        return EngineRequest(new_rid(), self.context(), params)

    def take(self, delta: Delta, out: list[Event]) -> bool:
        """True if the gateway has ended or paused the candidate, so that the engine's work on it is not wanted."""
        reader, generation = self.reader, self._plan.generation
        if self.cached_tokens is None:
            self.cached_tokens = min(delta.cached_tokens, len(self.prompt))
            if isinstance(generation.input, Completion) and generation.input.echo:
                out.append(self._echo(generation.input, delta))
        position = len(out)
        if delta.ids:
            reader.feed(delta.ids, out)
        if delta.scores or generation.return_ids:
            self._unreported_scores += delta.scores or ()
            if (delta.finish or not reader.tentative) and (tokens := self._tokens()):
                out.insert(position, tokens)
        if reader.paused:
            reader.resume()
            if len(reader.ids) >= self._budget or not self._fits():
                self.finish = "length"
            return True
        self.finish = "stop" if reader.ended else delta.finish
        return reader.ended

    def can_continue(self) -> bool:
        """Whether another engine, given the prompt and the tokens so far, would go on as this one would have."""
        sampling, ids = self._plan.generation.sampling, self.reader.ids
        if not ids:
            return True
        # SGLang applies grammars and penalties to what it generates itself, not to the prompt.
        penalized = (
            sampling.frequency_penalty or sampling.presence_penalty or sampling.repetition_penalty not in (None, 1)
        )
        past_the_end = ids[-1] in self._revision.model.end_ids and not sampling.ignore_eos
        return self._fits() and not (self.reader.under_grammar or penalized or past_the_end)

    def close(self, out: list[Event], events: Sequence[Event]) -> Choice:
        """Flushes held text into `out`. `events` becomes the choice's own."""
        assert self.finish, "a candidate is closed only once it has finished"
        finish = self.reader.close(self.finish, out)
        return Choice(finish, self.reader.stop_string, self.usage(), events)

    def usage(self) -> Usage:
        reader = self.reader
        return Usage(len(self.prompt), self.cached_tokens or 0, len(reader.ids), reader.reasoning_tokens)

    def _fits(self) -> bool:
        return len(self.prompt) + len(self.reader.ids) <= self._revision.max_prompt

    def _echo(self, completion: Completion, delta: Delta) -> Echo:
        given = completion.prompts[self._prompt_index]
        text = given if isinstance(given, str) else self._revision.model.decode(given)
        return Echo(self._index, text, [self._logprob(scores) for scores in delta.prompt_scores or ()])

    def _tokens(self) -> Tokens | None:
        generation, accepted, given = self._plan.generation, self.reader.ids[self._reported :], self._unreported_scores
        self._reported, self._unreported_scores = len(self.reader.ids), []
        # The reader may have cut the ids short, or added some that no engine scored.
        scored = [scores for scores, token in zip(given, accepted, strict=False) if scores.id == token]
        self.logprob_sum += sum(scores.logprob or 0 for scores in scored)
        if generation.logprobs is None:
            return Tokens(self._index, accepted) if generation.return_ids and accepted else None
        # A chat's log probabilities are those of its content, which has no end token.
        if isinstance(generation.input, Chat) and not generation.sampling.ignore_eos:
            scored = [scores for scores in scored if scores.id not in self._revision.model.end_ids]
        return Tokens(self._index, accepted, [self._logprob(scores) for scores in scored]) if accepted else None

    def _logprob(self, scores: Scores) -> TokenLogprob:
        piece = self._revision.model.piece
        alternatives = [TokenLogprob(token, piece(token), logprob) for token, logprob in scores.alternatives]
        return TokenLogprob(scores.id, piece(scores.id), scores.logprob, alternatives)
