"""How to read one request's output. It is made with the prompt and shared by the request's candidates."""

from collections.abc import Mapping, Sequence, Set
from typing import Literal

from msgspec import Struct

from lockgate.generation import Constraint, Tool
from lockgate.output.formats import CallSyntax, ReasoningSyntax
from lockgate.output.markers import Markers
from lockgate.output.schemas import Schema
from lockgate.output.vocabulary import Spelling, Vocabulary

Start = Literal["turn", "reasoning", "answer"]
"""Where the prompt leaves the model: free to open its reasoning, inside it, or past it."""


class Calling(Struct, frozen=True):
    syntax: CallSyntax
    tools: Mapping[str, Tool]
    any_name: bool = False
    required: bool = False
    limit: int | None = None
    schemas: Mapping[str, Schema] = {}
    """Those of the strict tools."""
    only_first: bool = False
    """The answer is either calls or constrained text, so an opener inside that text is text."""


class Plan(Struct, frozen=True):
    vocabulary: Vocabulary
    spelling: Spelling
    end_ids: Set[int]
    """The engine stops after one of these."""
    shows_end: bool = False
    stops: Markers | None = None
    min_tokens: int = 0
    constraint: Constraint | None = None
    schema: Schema | None = None
    """What a strict answer must satisfy."""
    drops_space: bool = False
    """The first token's leading space is no part of the text."""
    reasoning: ReasoningSyntax | None = None
    start: Start = "answer"
    reasoning_gap: str = ""
    """What the template writes between reasoning and answer."""
    calling: Calling | None = None
    begun: str = ""
    """The beginning of a call that the prompt leaves open."""
    banned_ids: Sequence[int] = ()
    max_characters: int | None = None
    mid_reasoning: bool = False
    """The prompt ends with a part of the reasoning, so white space that comes first belongs to it."""

    @property
    def has_limits(self) -> bool:
        """Whether the gateway may end the answer before the engine does."""
        return bool(self.stops or self.max_characters or (self.calling and self.calling.limit))
