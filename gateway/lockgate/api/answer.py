"""The fold of one candidate's events into its answer, from which every dialect writes its message."""

from collections.abc import Iterable, Sequence
from typing import Self

import msgspec

from lockgate.events import CallArguments, CallEnd, CallStart, Echo, Event, Reasoning, Text, Tokens
from lockgate.logprobs import Logprobs


class Part:
    """A run of one kind of output, which grows as events come."""

    def __init__(self) -> None:
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class TextPart(Part):
    """Text that the model wrote for the user."""


class ReasoningPart(Part):
    """Text that the model wrote for itself."""


class CallPart(Part):
    """A tool call. Its text is the arguments, in JSON."""

    def __init__(self, start: CallStart) -> None:
        super().__init__()
        self.id = start.id
        self.name = start.name
        self.is_whole = False
        """It stays false for a call that was cut off."""
        self.is_object = False

    @property
    def object_text(self) -> str:
        """The arguments of a whole call, where only an object will do. Any others are wrapped in one, as written."""
        return self.text if self.is_object else msgspec.json.encode({"invalid_arguments": self.text}).decode()


class Answer:
    """What one candidate has given so far."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        """All parts, in the order in which the model wrote them."""
        self.calls: list[CallPart] = []
        self.ids: list[int] = []
        self.logprobs = Logprobs()
        self.echo: Echo | None = None

    @classmethod
    def of(cls, events: Iterable[Event]) -> Self:
        answer = cls()
        for event in events:
            answer.add(event)
        return answer

    @property
    def text(self) -> str:
        return self._join(TextPart)

    @property
    def reasoning(self) -> str:
        return self._join(ReasoningPart)

    def add(self, event: Event) -> None:
        # This runs for each token, and `isinstance` is several times faster than a class pattern.
        if isinstance(event, Text):
            self._extend(TextPart, event.text)
        elif isinstance(event, Tokens):
            self.ids += event.ids
            if event.logprobs:
                self.logprobs += event.logprobs
        elif isinstance(event, Reasoning):
            self._extend(ReasoningPart, event.text)
        elif isinstance(event, CallArguments):
            self.calls[event.index].pieces.append(event.text)
        elif isinstance(event, CallStart):
            call = CallPart(event)
            self.parts.append(call)
            self.calls.append(call)
        elif isinstance(event, CallEnd):
            self.calls[event.index].is_whole = True
            self.calls[event.index].is_object = event.is_object
        else:
            self.echo = event

    def _extend(self, kind: type[Part], text: str) -> None:
        parts = self.parts
        if not parts or type(parts[-1]) is not kind:
            parts.append(kind())
        parts[-1].pieces.append(text)

    def _join(self, kind: type[Part]) -> str:
        pieces: list[str] = []
        for part in self.parts:
            if type(part) is kind:
                pieces += part.pieces
        return "".join(pieces)


def by_candidate(events: Sequence[Event]) -> dict[int, list[Event]]:
    groups: dict[int, list[Event]] = {}
    for event in events:
        groups.setdefault(event.candidate, []).append(event)
    return groups
