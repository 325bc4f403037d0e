"""What the pipeline gives back, in no dialect's words."""

from array import array
from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from lockgate.logprobs import Logprobs

Finish = Literal["stop", "length", "tool_calls"]


class Usage(Struct, frozen=True):
    """The tokens of one candidate, or of a whole request."""

    prompt_tokens: int
    cached_tokens: int = 0
    """A part of `prompt_tokens`."""
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    """A part of `completion_tokens`."""


class Text(Struct, frozen=True, gc=False):
    """A piece of the answer."""

    candidate: int
    text: str


class Reasoning(Struct, frozen=True, gc=False):
    """A piece of the model's reasoning."""

    candidate: int
    text: str


class CallStart(Struct, frozen=True, gc=False):
    """A tool call begins, and its name is known."""

    candidate: int
    index: int
    """The call's place among the candidate's calls."""
    id: str
    name: str


class CallArguments(Struct, frozen=True, gc=False):
    """A piece of a call's arguments."""

    candidate: int
    index: int
    text: str


class CallEnd(Struct, frozen=True, gc=False):
    """The model has finished a call. One that a limit cuts off has no end."""

    candidate: int
    index: int
    is_object: bool = True
    """Whether the arguments are a JSON object. If not, they are what the model wrote, for the client to correct."""


class Tokens(Struct, frozen=True):
    """New tokens, if the request asks for ids or log probabilities. They precede the events that they gave."""

    candidate: int
    ids: Sequence[int]
    logprobs: Logprobs | None = None


class Echo(Struct, frozen=True):
    """The prompt, before a candidate's first token. It has those of its parts that the request asks for."""

    candidate: int
    text: str
    logprobs: Logprobs | None = None
    ids: Sequence[int] = ()


Event = Text | Reasoning | CallStart | CallArguments | CallEnd | Tokens | Echo


class WeightSpan(Struct, frozen=True):
    """The output tokens from `start` up to `end`, and the version of the weights that made them."""

    version: str
    start: int
    end: int


class EngineReport(Struct, frozen=True):
    """What the engine says of how a candidate was made, under SGLang's names. What it does not say is None."""

    weight_version: str | None = None
    weight_versions: list[WeightSpan] | None = None
    routed_experts: str | None = None
    """The engine's array, in Base64."""
    spec_verify_ct: int | None = None
    """This and the next two count the steps and the tokens of speculative decoding."""
    spec_num_proposed_drafts: int | None = None
    spec_num_correct_drafts: int | None = None


class Choice(Struct, frozen=True):
    """How one candidate ended."""

    finish: Finish
    stop_string: str | None
    """The client's stop string or stop pattern that ended it."""
    usage: Usage
    events: Sequence[Event] = ()
    """All that the candidate gave, if the request was not streamed."""
    report: EngineReport | None = None


class Outcome(Struct, frozen=True):
    """The result of a generation. It exists only when every candidate has finished well."""

    choices: Sequence[Choice]
    usage: Usage
    replica: str
    """The name of the replica that gave the last tokens."""


Vector: TypeAlias = "array[float]"
"""Its numbers are doubles."""


class Vectors(Struct, frozen=True):
    """The result of an embedding: one vector for each input."""

    vectors: Sequence[Vector]
    usage: Usage


class Tokenized(Struct, frozen=True):
    """Each prompt's ids, and the context window of the model that would read them."""

    prompts: Sequence[Sequence[int]]
    window: int


class Sink(Protocol):
    """Where a streamed generation's events go. What a sink has been sent cannot be taken back."""

    def may_be_refused_within(self, seconds: float | None) -> None:
        """Tells of a wait for room that may end in a refusal, and with None of that wait's end."""

    def begin(self, prompt: Usage) -> None:
        """Called once, just before the first `send`."""

    def send(self, events: Sequence[Event], *, last: bool) -> bool:
        """True if `drain` must be awaited next. The `last` events may be kept, to go out with the ending."""

    async def drain(self) -> None:
        """Waits while the client is slow."""
