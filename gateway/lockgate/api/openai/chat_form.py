"""The older and rarer forms of a chat's answer."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from lockgate.events import CallStart, Event, Reasoning, Text

ReasoningPlace = Literal["apart", "content", "nowhere"]


class ChatForm(Struct, frozen=True):
    """How a request wants its answer laid out."""

    uses_functions: bool = False
    """Whether the call goes in `function_call`, as it did before there were `tool_calls`."""
    reasoning: ReasoningPlace = "apart"
    echoed: str = ""
    """The text that the answer begins with."""


class ReasoningMover:
    """Leaves reasoning out, or puts it into the text between `<think>` tags, which clients look for with any model."""

    def __init__(self, place: ReasoningPlace) -> None:
        self._place = place
        self._reasoning_candidates: set[int] = set()

    def moved(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            is_reasoning = event.candidate in self._reasoning_candidates
            if not isinstance(event, Reasoning):
                if is_reasoning and isinstance(event, Text | CallStart):
                    self._reasoning_candidates.remove(event.candidate)
                    yield Text(event.candidate, "\n</think>\n\n")
                yield event
            elif self._place == "content":
                self._reasoning_candidates.add(event.candidate)
                yield Text(event.candidate, event.text if is_reasoning else f"<think>\n{event.text}")
