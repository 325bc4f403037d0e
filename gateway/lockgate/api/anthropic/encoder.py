"""Output events and errors as Anthropic's messages and their stream."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from lockgate.api.dialect import named_event, new_id, to_json
from lockgate.api.transcript import pack_reasoning
from lockgate.errors import GatewayError, PromptTooLong
from lockgate.events import CallArguments, CallEnd, CallStart, Choice, Event, Outcome, Reasoning, Text, Usage

Kind = Literal["text", "thinking", "tool_use"]

_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{%b:%b}}\n\n'
_TEXT = b'"type":"text_delta","text"'
_THINKING = b'"type":"thinking_delta","thinking"'
_SIGNATURE = b'"type":"signature_delta","signature"'
_INPUT = b'"type":"input_json_delta","partial_json"'


def error_body(error: GatewayError) -> dict[str, object]:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = error.message
    if isinstance(error, PromptTooLong):
        # Claude Code shrinks its conversation when it reads these very words.
        message = f"prompt is too long: {error.tokens} tokens > {error.limit} maximum"
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code, "param": error.param}}


class MessageEncoder:
    def __init__(self, model: str, max_tokens: int, hide_thinking: bool) -> None:
        self._envelope: dict[str, object] = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
        }
        self._max_tokens = max_tokens
        self._hide_thinking = hide_thinking
        self._index = -1
        self._open: Kind | None = None
        self._hidden: list[str] = []

    def whole(self, outcome: Outcome) -> object:
        (choice,) = outcome.choices
        runs: list[tuple[Event, list[str]]] = []
        ended = 0
        for event in choice.events:
            if isinstance(event, CallStart):
                runs.append((event, []))
            elif isinstance(event, CallEnd):
                ended += 1
            elif isinstance(event, (Text, Reasoning, CallArguments)):
                if not isinstance(event, CallArguments) and not (runs and type(runs[-1][0]) is type(event)):
                    runs.append((event, []))
                runs[-1][1].append(event.text)
        content = [self._block(first, "".join(pieces), ended) for first, pieces in runs]
        return {**self._envelope, "content": content, **self._stop(choice), "usage": _usage(outcome.usage)}

    def begin(self, prompt: Usage) -> bytes:
        usage = _usage(Usage(prompt.prompt_tokens, prompt.cached_tokens))
        message = {**self._envelope, "content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return named_event("message_start", message=message)

    def events(self, events: Sequence[Event]) -> bytes:
        out = []
        for event in events:
            match event:
                case Text():
                    if self._open != "text":
                        out.append(self._start("text", text=""))
                    out.append(self._delta(_TEXT, event.text))
                case Reasoning():
                    if self._open != "thinking":
                        out.append(self._start("thinking", thinking="", signature=""))
                    if self._hide_thinking:
                        self._hidden.append(event.text)
                    else:
                        out.append(self._delta(_THINKING, event.text))
                case CallStart():
                    out.append(self._start("tool_use", id=event.id, name=event.name, input={}))
                case CallArguments():
                    out.append(self._delta(_INPUT, event.text))
                case _:
                    # Clients run a call when its block stops, so the last waits until the ending is known to be good.
                    pass
        return b"".join(out)

    def end(self, outcome: Outcome) -> bytes:
        delta = named_event("message_delta", delta=self._stop(outcome.choices[0]), usage=_usage(outcome.usage))
        return self._close() + delta + named_event("message_stop")

    def heartbeat(self) -> bytes:
        return named_event("ping")

    def failure(self, error: GatewayError) -> bytes:
        return named_event("error", error=error_body(error)["error"])

    def _block(self, first: Event, text: str, calls_ended: int) -> dict[str, object]:
        if isinstance(first, CallStart):
            # The input must be an object, and one that was cut off is not closed for the model.
            arguments = msgspec.Raw(text) if first.index < calls_ended else {}
            return {"type": "tool_use", "id": first.id, "name": first.name, "input": arguments}
        if isinstance(first, Reasoning):
            shown, hidden = ("", text) if self._hide_thinking else (text, "")
            return {"type": "thinking", "thinking": shown, "signature": pack_reasoning(hidden)}
        return {"type": "text", "text": text}

    def _start(self, kind: Kind, **block: object) -> bytes:
        closing = self._close()
        self._index += 1
        self._open = kind
        return closing + named_event("content_block_start", index=self._index, content_block={"type": kind, **block})

    def _delta(self, field: bytes, text: str) -> bytes:
        return _DELTA % (self._index, field, to_json(text))

    def _close(self) -> bytes:
        if self._open is None:
            return b""
        signature = self._delta(_SIGNATURE, pack_reasoning("".join(self._hidden))) if self._open == "thinking" else b""
        self._hidden.clear()
        return signature + named_event("content_block_stop", index=self._index)

    def _stop(self, choice: Choice) -> dict[str, str | None]:
        match choice.finish:
            case "tool_calls":
                reason = "tool_use"
            case "length":
                at_limit = choice.usage.completion_tokens >= self._max_tokens
                reason = "max_tokens" if at_limit else "model_context_window_exceeded"
            case "stop":
                reason = "stop_sequence" if choice.stop_string else "end_turn"
        return {"stop_reason": reason, "stop_sequence": choice.stop_string if reason == "stop_sequence" else None}


def _usage(usage: Usage) -> dict[str, object]:
    """Here the three kinds of input add up to the prompt."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
