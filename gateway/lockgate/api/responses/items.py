"""The kinds of output item: the body of each, and the names of the events that fill it."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import msgspec

from lockgate.api.dialect import new_id
from lockgate.api.responses.tools import CUSTOM_INPUT, SEARCH, Origin
from lockgate.api.transcript import pack_reasoning
from lockgate.output.cursor import malformed

Json = dict[str, object]


class Item(ABC):
    kind: ClassVar[str]
    id_prefix: ClassVar[str]
    events: ClassVar[str]
    """What the names of its `delta` and `done` events start with. Empty if it has none."""

    def __init__(self) -> None:
        self.id = new_id(self.id_prefix)
        self.status: Literal["in_progress", "completed", "incomplete"] = "in_progress"
        self.pieces: list[str] = []

    def body(self) -> Json:
        return {"type": self.kind, "id": self.id, "status": self.status, **self._fields("".join(self.pieces))}

    def part(self, text: str) -> Json | None:
        """Its one content part, for the kinds that have one."""
        return None

    @abstractmethod
    def done(self, text: str) -> Json:
        """The fields of its `done` event."""

    @abstractmethod
    def _fields(self, text: str) -> Json: ...


class MessageItem(Item):
    kind, id_prefix, events = "message", "msg_", "response.output_text"

    def __init__(self) -> None:
        super().__init__()
        self.logprobs: list[Json] = []

    def part(self, text: str) -> Json:
        return {"type": "output_text", "annotations": [], **self.done(text)}

    def done(self, text: str) -> Json:
        return {"text": text, "logprobs": self.logprobs}

    def _fields(self, text: str) -> Json:
        return {"role": "assistant", "content": [self.part(text)] if self.pieces else []}


class ReasoningItem(Item):
    kind, id_prefix, events = "reasoning", "rs_", "response.reasoning_text"

    def __init__(self, packed: bool) -> None:
        super().__init__()
        self._packed = packed

    def part(self, text: str) -> Json:
        return {"type": "reasoning_text", "text": text}

    def done(self, text: str) -> Json:
        return {"text": text}

    def _fields(self, text: str) -> Json:
        fields: Json = {"summary": [], "content": [self.part(text)] if text else []}
        if self._packed and text:
            fields["encrypted_content"] = pack_reasoning(text)
        return fields


class FunctionCall(Item):
    kind, id_prefix, events = "function_call", "fc_", "response.function_call_arguments"

    def __init__(self, call_id: str, origin: Origin) -> None:
        super().__init__()
        self._call = {"call_id": call_id, "name": origin.name}
        if origin.namespace:
            self._call["namespace"] = origin.namespace

    def done(self, text: str) -> Json:
        return {"arguments": text}

    def _fields(self, text: str) -> Json:
        return {**self._call, **self.done(text)}


class HeldCall(FunctionCall):
    """A call that is sent only when it is whole, because a part of it would look ready to run."""

    def content(self, arguments: str) -> str:
        return arguments


class _CustomArguments(msgspec.Struct):
    text: str = msgspec.field(name=CUSTOM_INPUT)


class CustomCall(HeldCall):
    kind, id_prefix, events = "custom_tool_call", "ctc_", "response.custom_tool_call_input"

    def content(self, arguments: str) -> str:
        try:
            return msgspec.json.decode(arguments, type=_CustomArguments).text
        except ValueError:
            raise malformed() from None

    def done(self, text: str) -> Json:
        return {"input": text}


class SearchCall(HeldCall):
    kind, id_prefix, events = "tool_search_call", "tsc_", ""

    def done(self, text: str) -> Json:
        return {"execution": "client", "arguments": msgspec.Raw(text or "{}")}


CALLS: dict[str, type[FunctionCall]] = {"function": FunctionCall, "custom": CustomCall, SEARCH: SearchCall}
