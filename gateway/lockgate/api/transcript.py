"""What dialects share whose history comes in pieces, as Anthropic's blocks and the items of Responses do."""

import base64
from dataclasses import dataclass, field

from lockgate.errors import BadRequest
from lockgate.generation import Message, PastCall, Role

_PACKED = "lockgate:"


@dataclass
class _Turn:
    role: Role
    call_id: str | None = None
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[PastCall] = field(default_factory=list)


class Transcript:
    """Neighbouring pieces of one role make one message, since many templates insist that roles alternate."""

    def __init__(self) -> None:
        self._turns: list[_Turn] = []

    def say(self, role: Role, text: str) -> None:
        turn = self._turn(role)
        if text:
            turn.texts.append(text)

    def reason(self, text: str) -> None:
        if text:
            self._turn("assistant").thoughts.append(text)

    def call(self, call: PastCall) -> None:
        self._turn("assistant").calls.append(call)

    def result(self, call_id: str, text: str) -> None:
        self._turns.append(_Turn("tool", call_id, [text]))

    def messages(self) -> list[Message]:
        return [
            Message(turn.role, "\n".join(turn.texts), "\n".join(turn.thoughts) or None, turn.calls, turn.call_id)
            for turn in self._turns
        ]

    def _turn(self, role: Role) -> _Turn:
        if not self._turns or self._turns[-1].role != role:
            self._turns.append(_Turn(role))
        return self._turns[-1]


def pack_reasoning(text: str) -> str:
    """For the opaque field that clients send back, often without the text. It is encoded, not encrypted."""
    return _PACKED + base64.b64encode(text.encode()).decode()


def unpack_reasoning(packed: str | None, param: str) -> str:
    """Another provider's value gives nothing, so that a conversation can move here."""
    if not packed or not packed.startswith(_PACKED):
        return ""
    try:
        return base64.b64decode(packed.removeprefix(_PACKED), validate=True).decode()
    except ValueError:
        raise BadRequest("invalid_value", f"`{param}` is damaged: send it back unchanged.", param=param) from None
