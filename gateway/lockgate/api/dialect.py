"""What a dialect gives the server: a request type, an encoder and an error form."""

import random
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import msgspec
from pydantic import BaseModel, ConfigDict

from lockgate.errors import BadRequest, GatewayError
from lockgate.events import Event, Outcome, Usage
from lockgate.generation import Generation
from lockgate.pipeline import Pipeline
from lockgate.tenants import Caller

to_json = msgspec.json.Encoder().encode


def new_id(prefix: str = "") -> str:
    return prefix + random.randbytes(12).hex()


def named_event(kind: str, /, **fields: object) -> bytes:
    """An event of the dialects that give its type both as its name and in its data."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), to_json({"type": kind, **fields}))


class Encoder(Protocol):
    """One request's answer in a dialect's form. A stream gets `begin`, `events`..., then `end` or `failure`."""

    def whole(self, outcome: Outcome) -> object:
        """The buffered answer, ready for JSON."""

    def begin(self, prompt: Usage) -> bytes: ...

    def events(self, events: Sequence[Event]) -> bytes: ...

    def end(self, outcome: Outcome) -> bytes: ...

    def heartbeat(self) -> bytes:
        """It may come before `begin`."""

    def failure(self, error: GatewayError) -> bytes:
        """It may come after heartbeats alone."""


class Generate(NamedTuple):
    generation: Generation
    encoder: Encoder
    stream: bool


class Refusal(NamedTuple):
    """A known option that cannot be honoured."""

    why: str
    harmless: Sequence[Any] = ()
    """Values, besides null, that ask for nothing."""


class ApiRequest(BaseModel):
    """Unknown fields are ignored, but for those in `refused`."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, use_attribute_docstrings=True)
    refused: ClassVar[Mapping[str, Refusal]] = {}

    model: str

    @abstractmethod
    async def answer(self, pipeline: Pipeline, caller: Caller) -> Generate | Mapping[str, object]:
        """A generation to run, or the JSON answer itself."""

    def refuse_unsupported(self) -> None:
        refuse_unsupported(self.model_extra, self.refused)


def refuse_unsupported(given: Mapping[str, Any] | None, refused: Mapping[str, Refusal], prefix: str = "") -> None:
    for name, value in (given or {}).items():
        if (refusal := refused.get(name)) and value is not None and value not in refusal.harmless:
            param = prefix + name
            raise BadRequest("unsupported_parameter", f"`{param}` is not supported: {refusal.why}.", param=param)


@dataclass(frozen=True)
class Endpoint:
    """A POST route."""

    path: str
    api: str
    """Its name in metrics and logs."""
    request_type: type[ApiRequest]
    error_body: Callable[[GatewayError], object]
    streams: bool = False
    id_headers: Sequence[bytes] = (b"x-request-id",)
    """Where its clients look for the request's id."""
