"""Reads SGLang's log probabilities, which come as `[logprob, id, text]`, and checks them against their ids."""

import math
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Annotated, Any

import msgspec

from lockgate.engine.converting import converter
from lockgate.engine.transport import EngineCall, Meta
from lockgate.logprobs import ABSENT, Logprobs

# This is OpenAI's figure for a token that cannot occur. SGLang writes null, or -3.4e38 under a grammar.
IMPOSSIBLE = -9999.0

_MAX_ID = 2**31 - 1
# A long prompt's rows are decoded as they are packed, so that they are never all in memory as lists.
_ENTRIES_AT_A_TIME = 4096


class _Entry(msgspec.Struct, array_like=True, gc=False):
    logprob: float | None
    id: Annotated[int, msgspec.Meta(ge=0, le=_MAX_ID)]


_as_entries = converter(list[_Entry])
_PADDING = _Entry(0.0, ABSENT)


class Packed(msgspec.Struct):
    """One side of a frame's scores, with what the validator must know of them.

    A large frame brings this in place of its `*_token_logprobs`, having been packed away from the event loop.
    """

    logprobs: Logprobs
    highest_id: int = 0
    has_impossible: bool = False
    """Whether a token's own log probability was null."""


def read_scores(
    meta: Meta, ids: list[int], call: EngineCall, vocab_size: int, *, skip: int = 0, prompt: bool = False
) -> Logprobs:
    """Gives the scores of `ids`, which are the prompt's if `prompt` is set and else the output's.

    Each has its alternatives, and then the scores of the tokens that the call named.
    The frame's first `skip` entries belong to earlier ids. Raises ValueError if the rest do not line up with `ids`.
    """
    if not ids:
        return Logprobs()
    entries = meta.input_token_logprobs if prompt else meta.output_token_logprobs
    rows = meta.input_top_logprobs if prompt else meta.output_top_logprobs
    if type(entries) is Packed:
        packed = entries
        scores = packed.logprobs.since(skip)
    else:
        alternatives = call.logprobs or 0
        scored_ids = len(call.scored_ids)
        rows = _listed(rows)[skip:] if alternatives else ()
        if scored_ids:
            chosen = meta.input_token_ids_logprobs if prompt else meta.output_token_ids_logprobs
            rows = with_scored_ids(rows or None, _listed(chosen)[skip:], scored_ids)
        packed = pack(_listed(entries)[skip:], rows, alternatives + scored_ids)
        scores = packed.logprobs
    if scores.token_ids() != ids:
        raise ValueError("An entry is for another token.")
    if packed.highest_id >= vocab_size:
        raise ValueError("An id is outside the vocabulary.")
    if prompt:
        scores.values[0] = math.nan
    elif packed.has_impossible:
        raise ValueError("A token that was sampled cannot have been impossible.")
    return scores


def forget_scores(meta: Meta) -> None:
    """Frees the scores of a frame that has been read, since a candidate keeps its last frame's `meta_info`."""
    meta.input_token_logprobs = meta.input_top_logprobs = meta.input_token_ids_logprobs = None
    meta.output_token_logprobs = meta.output_top_logprobs = meta.output_token_ids_logprobs = None


def with_scored_ids(rows: Iterable[Any] | None, chosen_rows: Iterable[Any], count: int) -> Iterator[list[Any] | None]:
    """Each row of alternatives, followed by the scores of the `count` tokens that the call named."""
    for row, chosen in zip(repeat(None) if rows is None else rows, chosen_rows, strict=rows is not None):
        if chosen is None:
            yield None
        elif len(_listed(chosen)) == count:
            yield _listed(row or []) + chosen
        else:
            raise ValueError("A row does not have the tokens that were asked for.")


def pack(entries: Any, rows: Iterable[Any], alternatives: int) -> Packed:
    """Packs each token's entry with its row of alternatives. Raises ValueError for what is not shaped as SGLang's."""
    entries = _listed(entries)
    packed = Packed(Logprobs(1 + alternatives))
    if not alternatives:
        _append(packed, entries)
        return packed
    run: list[Any] = []
    for entry, row in zip(entries, rows, strict=True):
        run.append(entry)
        run += row if type(row) is list and len(row) == alternatives else _fitted(row, alternatives)
        if len(run) >= _ENTRIES_AT_A_TIME:
            _append(packed, run)
            run = []
    _append(packed, run)
    return packed


def _fitted(row: Any, alternatives: int) -> list[Any]:
    others = [] if row is None else _listed(row)[:alternatives]
    return others + [_PADDING] * (alternatives - len(others))


def _append(packed: Packed, run: list[Any]) -> None:
    """Adds whole tokens: each one's own entry, and then its alternatives."""
    if not run:
        return
    scores = packed.logprobs
    entries = _as_entries(run)
    ids = [entry.id for entry in entries]
    values: list[Any] = [entry.logprob for entry in entries]
    try:
        are_ordinary = min(values) >= IMPOSSIBLE
    except TypeError:
        are_ordinary = False
    if not are_ordinary:
        packed.has_impossible |= None in values[:: scores.width]
        values = [IMPOSSIBLE if value is None or value < IMPOSSIBLE else value for value in values]
    # The comparison is false for NaN too.
    if not sum(values) < math.inf:
        raise ValueError("A log probability is not a number.")
    packed.highest_id = max(packed.highest_id, *ids)
    scores.ids.fromlist(ids)
    scores.values.fromlist(values)


def _listed(given: Any) -> list[Any]:
    if type(given) is not list:
        raise ValueError("The log probabilities are not a list.")
    return given
