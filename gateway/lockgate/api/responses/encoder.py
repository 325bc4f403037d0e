"""Output events as a response and its stream. Both are made from the same items, so they cannot disagree."""

import itertools
import time
from collections.abc import Mapping, Sequence

from lockgate.api.dialect import named_event, new_id, to_json
from lockgate.api.openai import wire
from lockgate.api.openai.chat_encoder import token_entry
from lockgate.api.responses.items import CALLS, FunctionCall, HeldCall, Item, Json, MessageItem, ReasoningItem
from lockgate.api.responses.tools import Origin
from lockgate.errors import GatewayError, PromptTooLong
from lockgate.events import CallArguments, CallEnd, CallStart, Echo, Event, Outcome, Reasoning, Text, Tokens, Usage


def error_body(error: GatewayError) -> dict[str, object]:
    if error.param == "messages":
        error.param = "input"  # The pipeline blames a conversation by its name in chat.
    return wire.error_body(error)


class ResponseEncoder:
    def __init__(self, settings: Json, origins: Mapping[str, Origin], *, stream: bool, pack_reasoning: bool) -> None:
        self._envelope = {"id": new_id("resp_"), "object": "response", "created_at": int(time.time()), **settings}
        self._origins = origins
        self._stream = stream
        self._pack_reasoning = pack_reasoning
        self._out: list[bytes] = []
        self._numbers = itertools.count()
        self._created = False
        self._items: list[Item] = []
        self._open: Item | None = None
        self._place: Json = {}
        """Where the open item's events point."""
        self._delta_opening = b""
        self._logprobs: list[Json] = []
        self._held: tuple[HeldCall, list[str]] | None = None
        self._call_is_open = False

    def whole(self, outcome: Outcome) -> object:
        self.events(outcome.choices[0].events)
        return self._conclude(outcome)

    def begin(self, prompt: Usage) -> bytes:
        return b"" if self._created else self.heartbeat()

    def events(self, events: Sequence[Event]) -> bytes:
        for event in events:
            match event:
                case Text():
                    self._say(event.text)
                case Reasoning():
                    if not isinstance(self._open, ReasoningItem):
                        self._add(ReasoningItem(self._pack_reasoning))
                    self._fill(event.text)
                case CallStart():
                    self._begin_call(event)
                case CallArguments() if self._held:
                    self._held[1].append(event.text)
                case CallArguments():
                    self._fill(event.text)
                case CallEnd():
                    self._end_call()
                case Tokens():
                    self._logprobs += map(token_entry, event.logprobs)
                case Echo():
                    pass
        return self._flush()

    def end(self, outcome: Outcome) -> bytes:
        response = self._conclude(outcome)
        self._emit(f"response.{response['status']}", response=response)
        return self._flush()

    def heartbeat(self) -> bytes:
        """A real event: Codex does not count comments as signs of life."""
        response = self._response("in_progress")
        if not self._created:
            self._created = True
            self._emit("response.created", response=response)
        self._emit("response.in_progress", response=response)
        return self._flush()

    def failure(self, error: GatewayError) -> bytes:
        if self._open:
            self._open.status = "incomplete"
        # `code` has few values here, so ours goes in `type`.
        details = {"code": _failure_code(error), "type": error.code, "message": error.message}
        self._emit("response.failed", response=self._response("failed", error=details))
        return self._flush()

    def _say(self, text: str) -> None:
        if not isinstance(message := self._open, MessageItem):
            self._add(message := MessageItem())
        message.logprobs += self._logprobs
        self._fill(text, b',"logprobs":%b' % to_json(self._logprobs))
        self._logprobs.clear()

    def _begin_call(self, start: CallStart) -> None:
        origin = self._origins[start.name]
        call = CALLS[origin.type](start.id, origin)
        self._call_is_open = True
        if isinstance(call, HeldCall):
            self._close()
            self._held = call, []
        else:
            self._add(call)

    def _end_call(self) -> None:
        self._call_is_open = False
        if self._held:
            (call, pieces), self._held = self._held, None
            content = call.content("".join(pieces))
            self._add(call)
            self._fill(content)

    def _conclude(self, outcome: Outcome) -> Json:
        finish = outcome.choices[0].finish
        # Agents ask again, for ever, if a finished response holds neither a message nor a call.
        if finish == "stop" and not any(isinstance(item, (MessageItem, FunctionCall)) for item in self._items):
            self._say("")
        if isinstance(self._open, MessageItem):
            self._open.logprobs += self._logprobs
        usage = _usage(outcome.usage)
        if finish == "length":
            self._close(whole=isinstance(self._open, FunctionCall) and not self._call_is_open)
            return self._response("incomplete", usage=usage, incomplete_details={"reason": "max_output_tokens"})
        self._close()
        return self._response("completed", usage=usage, completed_at=int(time.time()))

    def _response(self, status: str, **fields: object) -> Json:
        output = [item.body() for item in self._items]
        empty = {"error": None, "incomplete_details": None, "usage": None}
        return {**self._envelope, "status": status, "output": output, **empty, **fields}

    def _add(self, item: Item) -> None:
        """Clients run a call when it is done, so an item stays open until the next begins or the ending is good."""
        self._close()
        self._open, index = item, len(self._items)
        self._items.append(item)
        self._place = {"item_id": item.id, "output_index": index}
        self._emit("response.output_item.added", output_index=index, item=item.body())
        if part := item.part(""):
            self._place["content_index"] = 0
            self._emit("response.content_part.added", **self._place, part=part)
        self._delta_opening = named_event(f"{item.events}.delta", **self._place).removesuffix(b"}\n\n")

    def _fill(self, text: str, more: bytes = b"") -> None:
        assert self._open
        self._open.pieces.append(text)
        if self._stream and self._open.events:
            fields = self._delta_opening, next(self._numbers), to_json(text), more
            self._out.append(b'%b,"sequence_number":%d,"delta":%b%b}\n\n' % fields)

    def _close(self, *, whole: bool = True) -> None:
        if (item := self._open) is None:
            return
        self._open, text = None, "".join(item.pieces)
        item.status = "completed" if whole else "incomplete"
        if item.events:
            self._emit(f"{item.events}.done", **self._place, **item.done(text))
        if part := item.part(text):
            self._emit("response.content_part.done", **self._place, part=part)
        self._emit("response.output_item.done", output_index=len(self._items) - 1, item=item.body())

    def _emit(self, kind: str, **fields: object) -> None:
        if self._stream:
            self._out.append(named_event(kind, sequence_number=next(self._numbers), **fields))

    def _flush(self) -> bytes:
        sent = b"".join(self._out)
        self._out.clear()
        return sent


def _failure_code(error: GatewayError) -> str:
    if isinstance(error, PromptTooLong):
        return error.code
    return "rate_limit_exceeded" if error.status == 429 else "invalid_prompt" if error.status < 500 else "server_error"


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
