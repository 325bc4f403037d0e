"""Output events as chat completions and their chunks."""

from collections.abc import Sequence

from lockgate.api.dialect import to_json
from lockgate.api.openai.wire import ChoiceEncoder, spelling
from lockgate.events import (
    CallArguments,
    CallEnd,
    CallStart,
    Choice,
    Echo,
    Event,
    Outcome,
    Reasoning,
    Text,
    TokenLogprob,
    Tokens,
    Usage,
)

_TEXT_CHUNK = b'%b{"index":%d,"delta":{"content":%b},"logprobs":null,"finish_reason":null}]}\n\n'


class ChatEncoder(ChoiceEncoder):
    def __init__(self, model: str, choices: int, logprobs: bool, include_usage: bool) -> None:
        super().__init__("chatcmpl-", model, include_usage)
        self._choices = choices
        self._logprobs = logprobs

    def whole(self, outcome: Outcome) -> object:
        choices = [self._choice(index, choice) for index, choice in enumerate(outcome.choices)]
        return self._whole("chat.completion", choices, outcome.usage)

    def begin(self, prompt: Usage) -> bytes:
        self._open("chat.completion.chunk")
        return b"".join([self._delta(index, {"role": "assistant", "content": ""}) for index in range(self._choices)])

    def events(self, events: Sequence[Event]) -> bytes:
        chunks = []
        # Log probabilities ride on their tokens' text, or go alone if those gave none.
        scored: Tokens | None = None
        for event in events:
            if scored and not (isinstance(event, Text) and event.candidate == scored.candidate):
                chunks.append(self._delta(scored.candidate, {}, scored.logprobs))
                scored = None
            match event:
                case Text() if scored:
                    chunks.append(self._delta(event.candidate, {"content": event.text}, scored.logprobs))
                    scored = None
                case Text():
                    chunks.append(_TEXT_CHUNK % (self._opening, event.candidate, to_json(event.text)))
                case Reasoning():
                    chunks.append(self._delta(event.candidate, {"reasoning_content": event.text}))
                case CallStart():
                    call = {"index": event.index, **_call(event, "")}
                    chunks.append(self._delta(event.candidate, {"tool_calls": [call]}))
                case CallArguments():
                    call = {"index": event.index, "function": {"arguments": event.text}}
                    chunks.append(self._delta(event.candidate, {"tool_calls": [call]}))
                case Tokens():
                    scored = event if event.logprobs else None
                case CallEnd() | Echo():
                    pass
        if scored:
            chunks.append(self._delta(scored.candidate, {}, scored.logprobs))
        return b"".join(chunks)

    def end(self, outcome: Outcome) -> bytes:
        finishes = [self._delta(index, {}, finish=choice.finish) for index, choice in enumerate(outcome.choices)]
        return b"".join(finishes) + self._close(outcome.usage)

    def _delta(
        self, index: int, delta: dict[str, object], scored: Sequence[TokenLogprob] = (), finish: str | None = None
    ) -> bytes:
        logprobs = _logprobs(scored) if scored else None
        return self._chunk({"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish})

    def _choice(self, index: int, choice: Choice) -> dict[str, object]:
        text: list[str] = []
        reasoning: list[str] = []
        calls: list[tuple[CallStart, list[str]]] = []
        scored: list[TokenLogprob] = []
        for event in choice.events:
            match event:
                case Text():
                    text.append(event.text)
                case Reasoning():
                    reasoning.append(event.text)
                case CallStart():
                    calls.append((event, []))
                case CallArguments():
                    calls[event.index][1].append(event.text)
                case Tokens():
                    scored += event.logprobs
                case CallEnd() | Echo():
                    pass
        content = "".join(text) if text or not calls else None
        message: dict[str, object] = {"role": "assistant", "content": content, "refusal": None}
        if reasoning:
            message["reasoning_content"] = "".join(reasoning)
        if calls:
            message["tool_calls"] = [_call(start, "".join(arguments)) for start, arguments in calls]
        logprobs = _logprobs(scored) if self._logprobs else None
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": choice.finish}


def _call(start: CallStart, arguments: str) -> dict[str, object]:
    return {"id": start.id, "type": "function", "function": {"name": start.name, "arguments": arguments}}


def _logprobs(scored: Sequence[TokenLogprob]) -> dict[str, object]:
    return {"content": [token_entry(token) for token in scored], "refusal": None}


def token_entry(token: TokenLogprob) -> dict[str, object]:
    return {**_bare_entry(token), "top_logprobs": [_bare_entry(other) for other in token.alternatives]}


def _bare_entry(token: TokenLogprob) -> dict[str, object]:
    return {
        "token": spelling(token),
        "logprob": token.logprob,
        "bytes": list(token.piece),
    }
