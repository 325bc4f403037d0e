"""`POST /v1/completions`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

from lockgate.api import fields
from lockgate.api.dialect import Endpoint, Generate
from lockgate.api.openai.options import GenerationRequest
from lockgate.api.openai.wire import ChoiceEncoder, error_body, spelling
from lockgate.api.options import REFUSED_EXTENSIONS
from lockgate.errors import BadRequest
from lockgate.events import Echo, Event, Outcome, Text, TokenLogprob, Tokens, Usage
from lockgate.generation import Completion
from lockgate.pipeline import Pipeline
from lockgate.tenants import Caller

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class CompletionRequest(GenerationRequest):
    """Continues raw prompts, and scores them."""

    refused: ClassVar = REFUSED_EXTENSIONS

    prompt: fields.Prompts
    max_tokens: fields.Count | None = 16
    """Null is the room left in the context window."""
    best_of: fields.Candidates | None = None
    echo: bool | None = None
    logprobs: fields.Alternatives | None = None
    suffix: str | None = None
    add_special_tokens: bool | None = None
    """Whether a text gets the tokenizer's start tokens. The default is true."""

    async def answer(self, pipeline: Pipeline, caller: Caller) -> Generate:
        n = self.n or 1
        if self.best_of and self.best_of < n:
            raise BadRequest("best_of_less_than_n", "`best_of` must be at least `n`.", param="best_of")
        if self.best_of and self.best_of > n and self.stream:
            message = "`best_of` above `n` cannot be streamed: candidates are ranked once all have finished."
            raise BadRequest("best_of_not_supported_with_stream", message, param="best_of")
        if self.echo and self.suffix:
            raise BadRequest("echo_with_suffix", "`echo` cannot be combined with `suffix`.", param="suffix")
        prompts, add_start = fields.as_prompts(self.prompt, "prompt"), self.add_special_tokens is not False
        completion = Completion(prompts, self.suffix or None, bool(self.echo), add_start=add_start)
        generation = self.generation(completion, self.max_tokens, self.logprobs, self.best_of)
        encoder = CompletionEncoder(self.model, self.logprobs is not None, self.includes_usage())
        return Generate(generation, encoder, bool(self.stream))


class CompletionEncoder(ChoiceEncoder):
    def __init__(self, model: str, logprobs: bool, include_usage: bool) -> None:
        super().__init__("cmpl-", model, include_usage)
        self._logprobs = logprobs
        self._offsets: dict[int, int] = defaultdict(int)

    def whole(self, outcome: Outcome) -> object:
        choices = [self._choice(index, choice.events, choice.finish) for index, choice in enumerate(outcome.choices)]
        return self._whole("text_completion", choices, outcome.usage)

    def begin(self, prompt: Usage) -> bytes:
        self._open("text_completion")
        return b""

    def events(self, events: Sequence[Event]) -> bytes:
        return b"".join([self._chunk(self._choice(index, own, None)) for index, own in by_candidate(events).items()])

    def end(self, outcome: Outcome) -> bytes:
        finishes = [self._chunk(self._choice(index, (), choice.finish)) for index, choice in enumerate(outcome.choices)]
        return b"".join(finishes) + self._close(outcome.usage)

    def _choice(self, index: int, events: Sequence[Event], finish: str | None) -> dict[str, object]:
        text = "".join([event.text for event in events if isinstance(event, (Text, Echo))])
        logprobs = self._score_table(index, events) if self._logprobs else None
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish}

    def _score_table(self, index: int, events: Sequence[Event]) -> dict[str, list[Any]]:
        table: dict[str, list[Any]] = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for event in events:
            if not isinstance(event, (Echo, Tokens)):
                continue
            offset = self._offsets[index]
            if isinstance(event, Echo):
                # The tokenizer may have put a start token or a space before the client's text.
                offset = min(0, len(event.text) - sum(_width(token) for token in event.logprobs))
            for token in event.logprobs:
                table["tokens"].append(spelling(token))
                table["token_logprobs"].append(token.logprob)
                table["top_logprobs"].append(None if token.logprob is None else _top(token))
                table["text_offset"].append(max(0, offset))
                offset += _width(token)
            self._offsets[index] = len(event.text) if isinstance(event, Echo) else offset
        return table


def by_candidate(events: Sequence[Event]) -> dict[int, list[Event]]:
    groups: dict[int, list[Event]] = {}
    for event in events:
        groups.setdefault(event.candidate, []).append(event)
    return groups


def _top(token: TokenLogprob) -> dict[str, float | None]:
    # As at OpenAI, the token itself is always among them.
    return {spelling(other): other.logprob for other in (*token.alternatives, token)}


def _width(token: TokenLogprob) -> int:
    """A character counts for the token that holds its first byte."""
    return len(token.piece.translate(None, _CONTINUATION_BYTES))


COMPLETIONS = Endpoint("/v1/completions", "completions", CompletionRequest, error_body, streams=True)
