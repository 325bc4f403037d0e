"""The seam between the pipeline and SGLang: what a transport is given, and what it gives back."""

import random
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import UNSET, Struct

from lockgate.table import Limits

RID_LENGTH = 32


def new_rid(prefix: str = "") -> str:
    """Of fixed length, because SGLang aborts by prefix; never reused, because it remembers aborts."""
    return (prefix + random.randbytes(RID_LENGTH // 2).hex())[:RID_LENGTH]


class EngineInfo(Struct, frozen=True):
    incremental: bool
    """Events hold only what is new, not everything so far."""
    embeds: bool
    max_prompt: int
    window: int
    """The most tokens in a prompt and its output together."""
    cache_tokens: int
    max_running: int
    tokenizer: str
    revision: str | None
    weights: str
    ranks: int = 1
    """How many prompts it can prefill side by side."""


class EngineRequest(Struct):
    rid: str
    ids: list[int]
    params: dict[str, Any]
    """SGLang's `sampling_params`."""


class EngineCall(Struct):
    """The candidates that go to one engine together."""

    requests: Sequence[EngineRequest]
    logprobs: int | None = None
    score_prompt: bool = False
    cache_salt: str | None = None
    adapter: str | None = None


# Nothing that an engine sends is trusted, so these hold whatever came. The validator is the one judge of it.
NotAnObject = list[Any] | str | int | float | bool | None


class Meta(Struct, gc=False):
    id: Any = None
    finish_reason: Any = None
    prompt_tokens: Any = None
    completion_tokens: Any = None
    cached_tokens: Any = None
    output_token_logprobs: Any = None
    output_top_logprobs: Any = None
    input_token_logprobs: Any = None
    input_top_logprobs: Any = None


class Frame(Struct, gc=False):
    """One event. A refusal outside the stream, such as an HTTP status, is a frame with `error={"code": status}`."""

    meta_info: Meta | NotAnObject = None
    output_ids: Any = None
    index: Any = None
    embedding: Any = None
    error: Any = UNSET


RawFrame = Frame | NotAnObject


class EngineStream(Protocol):
    async def feed(self, take: Callable[[list[RawFrame]], bool]) -> bool:
        """Gives `take` the events of each read. True once it returns True; False at the stream's end.

        Raises EngineInterrupted, and whatever `take` raises.
        """

    def abort(self, index: int) -> None:
        """Stops the engine's work on one candidate."""

    def close(self, unfinished: Sequence[int]) -> None:
        """Stops the engine's work on these candidates, and frees the stream."""


class Transport(Protocol):
    """Every method that reaches the engine raises ReplicaFault when it cannot."""

    @property
    def last_heard(self) -> float:
        """When the engine last sent anything, on the event loop's clock."""

    async def describe(self) -> EngineInfo: ...

    async def is_ready(self) -> bool:
        """False while the engine starts or drains."""

    async def generate(self, call: EngineCall, limits: Limits) -> EngineStream: ...

    async def embed(self, call: EngineCall, dimensions: int | None, limits: Limits) -> Sequence[RawFrame]: ...

    def interrupt(self) -> None:
        """Fails every open stream with EngineSilent: the engine is frozen."""

    async def close(self) -> None: ...
