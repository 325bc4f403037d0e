"""Requests for a model to judge texts instead of writing, and their result, in no dialect's words."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from msgspec import Struct


class Reranking(Struct, frozen=True):
    """A request for how well each document answers a query."""

    purpose: ClassVar[Literal["rerank"]] = "rerank"

    model: str
    query: str
    documents: Sequence[str]
    instruction: str | None = None
    """What counts as relevant, for a model whose template has a place for that."""
    cuts_to_fit: bool = False
    """Whether a document that is too long loses its end, instead of being refused."""
    max_document_tokens: int | None = None
    """This and the next are limits of the client's own. Either comes with `cuts_to_fit`."""
    max_prompt_tokens: int | None = None


class Classification(Struct, frozen=True):
    """A request for the class of each input."""

    purpose: ClassVar[Literal["classify"]] = "classify"

    model: str
    inputs: Sequence[str | list[int]]
    keep_first_tokens: int | None = None
    """Cuts each input to its beginning. -1 keeps as many tokens as fit."""


class ItemScoring(Struct, frozen=True):
    """A request for a model's raw numbers after a query joined with each item. All are texts, or all are ids."""

    purpose: ClassVar[Literal["score"]] = "score"

    model: str
    query: str | list[int]
    items: Sequence[str | list[int]]
    item_first: bool = False
    label_ids: Sequence[Sequence[int]] = ()
    """For each item, the tokens whose chance of coming next is wanted. A model with a head has its own labels."""
    needs_logprobs: bool = False
    """Whether the client asks for what only a model that generates can give."""


Scoring = Reranking | Classification | ItemScoring

Scale = Literal["logits", "independent logits", "probabilities", "logprobs"]
"""What a model's numbers are. Plain logits compete with each other, and each independent one is a yes or a no."""


class Scores(Struct, frozen=True):
    """The result of a scoring: for each input, in order, one finite number for each label."""

    rows: Sequence[Sequence[float]]
    scale: Scale
    labels: Sequence[str]
    """The names of the labels, if the model has a head."""
    prompt_tokens: int
