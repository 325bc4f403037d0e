"""SGLang's log probabilities, which come as `[logprob, id, text]`, checked against the ids that they belong to."""

import math
from typing import Any

from msgspec import Struct

from lockgate.engine.transport import Meta

# OpenAI's figure for a token that cannot occur. SGLang writes null, or -3.4e38 under a grammar.
IMPOSSIBLE = -9999.0


class Scores(Struct, gc=False):
    id: int
    logprob: float | None
    alternatives: list[tuple[int, float]]


def read_scores(
    meta: Meta, ids: list[int], vocab_size: int, *, alternatives: bool, skip: int = 0, prompt: bool = False
) -> list[Scores]:
    """One entry for each id, after the first `skip` of the event's. Raises ValueError if they do not line up."""
    if not ids:
        return []
    own = meta.input_token_logprobs if prompt else meta.output_token_logprobs
    tops = meta.input_top_logprobs if prompt else meta.output_top_logprobs
    if type(own) is not list or (alternatives and type(tops) is not list):
        raise ValueError
    scores = []
    for token, entry, top in zip(ids, own[skip:], tops[skip:] if alternatives else [None] * len(ids), strict=True):
        scored, logprob = _read_entry(entry, vocab_size)
        # A token that was sampled cannot have been impossible.
        if scored != token or (entry[0] is None and not prompt) or (top is not None and type(top) is not list):
            raise ValueError
        scores.append(Scores(token, logprob, [_read_entry(other, vocab_size) for other in top or ()]))
    if prompt:
        scores[0].logprob = None
    return scores


def _read_entry(entry: Any, vocab_size: int) -> tuple[int, float]:
    if type(entry) is not list:
        raise ValueError
    logprob, token, *_ = entry
    if type(token) is not int or not 0 <= token < vocab_size:
        raise ValueError
    if logprob is None:
        return token, IMPOSSIBLE
    if type(logprob) not in (float, int) or not logprob < math.inf:
        raise ValueError
    return token, max(logprob, IMPOSSIBLE)
