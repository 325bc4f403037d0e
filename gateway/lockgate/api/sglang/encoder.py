"""Output events as the results of SGLang's `/generate`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import asdict

from lockgate.api.answer import by_candidate
from lockgate.api.openai.wire import DONE, DataStream, each_choice
from lockgate.api.pieces import Output, framed, joined, json_array, json_ids, json_text
from lockgate.api.wire import Json, new_id
from lockgate.events import Choice, Echo, EngineReport, Event, Outcome, Text, Tokens, Usage
from lockgate.logprobs import Logprobs, TokenLogprob


class LogprobOptions(NamedTuple):
    """Which log probabilities a result lists, and how."""

    alternatives: int
    scored_ids: Sequence[int]
    """The tokens that are listed at every place, however unlikely."""
    with_text: bool


class _Progress:
    """What is known of one candidate. The output is all so far or, in an incremental stream, only what is new."""

    def __init__(self) -> None:
        self.id = new_id()
        self.tokens = 0
        self.last_id: int | None = None
        self.logprobs = Logprobs()
        self.prompt_logprobs = Logprobs()
        self.clear_output()

    def clear_output(self) -> None:
        self.text = ""
        self.ids: list[int] = []
        self.prompt_ids: Sequence[int] = ()
        if self.logprobs.ids or self.prompt_logprobs.ids:
            self.logprobs = Logprobs()
            self.prompt_logprobs = Logprobs()

    def add(self, events: Sequence[Event]) -> None:
        """A raw prompt's output has no reasoning and no calls, so there are no parts to tell apart."""
        texts = [self.text]
        for event in events:
            if isinstance(event, Text):
                texts.append(event.text)
            elif isinstance(event, Tokens):
                self.ids += event.ids
                if event.logprobs:
                    self.logprobs += event.logprobs
                self.tokens += len(event.ids)
                self.last_id = event.ids[-1]
            elif isinstance(event, Echo):
                self.prompt_logprobs = event.logprobs or Logprobs()
                self.prompt_ids = event.ids
        self.text = "".join(texts)


class GenerateEncoder(DataStream):
    """Writes one result for each candidate. A streamed event is such a result, with no finish reason until the last."""

    def __init__(
        self, *, several: bool, incremental: bool, logprobs: LogprobOptions | None, rids: Sequence[str]
    ) -> None:
        """`rids` are the client's own ids for the candidates, if it gave any."""
        self._rids = rids
        self._several = several
        self._incremental = incremental
        self._logprobs = logprobs
        self._progress: dict[int, _Progress] = defaultdict(_Progress)
        self._prompt: Usage | None = None

    def whole(self, outcome: Outcome) -> object:
        if self._several:
            return each_choice(outcome, self._last_result)
        return self._last_result(0, outcome.choices[0])

    def begin(self, prompt: Usage) -> Output:
        # This usage counts all prompts together, so in a batch each candidate's count waits for its last event.
        self._prompt = None if self._several else prompt
        return b""

    def events(self, events: Sequence[Event]) -> Output:
        return joined(self._event(index, own, None) for index, own in by_candidate(events).items())

    def end(self, outcome: Outcome) -> Output:
        endings = (self._event(index, (), choice) for index, choice in enumerate(outcome.choices))
        return joined(chain(endings, [DONE]))

    def _last_result(self, index: int, choice: Choice) -> Json:
        result = self._result(index, choice.events, choice)
        # Otherwise a wide answer would be in memory twice by the time that it is written.
        del self._progress[index]
        return result

    def _event(self, index: int, events: Sequence[Event], choice: Choice | None) -> Output:
        result = self._result(index, events, choice)
        if self._several:
            result["index"] = index
        if self._incremental:
            self._progress[index].clear_output()
        return framed(b"data: ", result, b"\n\n")

    def _result(self, index: int, events: Sequence[Event], choice: Choice | None) -> Json:
        progress = self._progress[index]
        progress.add(events)
        rid = self._rids[index] if index < len(self._rids) else progress.id
        meta: Json = {"id": rid, "finish_reason": None, "completion_tokens": progress.tokens}
        usage = choice.usage if choice else self._prompt
        if usage:
            meta["prompt_tokens"] = usage.prompt_tokens
            meta["cached_tokens"] = usage.cached_tokens
        if choice and choice.finish == "length":
            meta["finish_reason"] = {"type": "length", "length": progress.tokens}
        elif choice:
            meta["finish_reason"] = {"type": "stop", "matched": choice.stop_string or progress.last_id}
        if self._logprobs:
            meta |= _logprob_fields(progress, self._logprobs)
        if choice and choice.report:
            meta |= _report_fields(choice.report)
        result = {"text": json_text(progress.text), "output_ids": json_ids(progress.ids), "meta_info": meta}
        if progress.prompt_ids:
            result["prompt_token_ids"] = json_ids(progress.prompt_ids)
        return result


def _report_fields(report: EngineReport) -> Json:
    fields = {name: value for name, value in asdict(report).items() if value is not None}
    if report.routed_experts:
        fields["routed_experts"] = json_text(report.routed_experts)
    return fields


def _logprob_fields(progress: _Progress, options: LogprobOptions) -> Json:
    def entry(token: TokenLogprob) -> tuple[float | None, int, str | None]:
        return token.logprob, token.id, token.piece.decode(errors="replace") if options.with_text else None

    def likeliest(token: TokenLogprob) -> list[object] | None:
        return list(map(entry, token.alternatives[: len(token.alternatives) - len(options.scored_ids)])) or None

    def chosen(token: TokenLogprob) -> list[object] | None:
        return list(map(entry, token.alternatives[-len(options.scored_ids) :])) or None

    fields: Json = {}
    for side, tokens in (("input", progress.prompt_logprobs), ("output", progress.logprobs)):
        fields[f"{side}_token_logprobs"] = json_array(entry, tokens.bare(), count=len(tokens))
        if options.alternatives:
            fields[f"{side}_top_logprobs"] = json_array(likeliest, tokens, count=len(tokens), weight=tokens.width)
        if options.scored_ids:
            fields[f"{side}_token_ids_logprobs"] = json_array(chosen, tokens, count=len(tokens), weight=tokens.width)
    fields["output_token_logprobs_length"] = progress.tokens
    return fields
