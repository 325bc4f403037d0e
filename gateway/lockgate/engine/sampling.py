"""A request's sampling options as SGLang's `sampling_params`."""

from typing import Any

from lockgate.generation import Sampling

# Smaller values round to zero in the engine, which then has no token to draw.
SMALLEST_TOP_P = 1e-6
_GOLDEN_RATIO_64 = 0x9E3779B97F4A7C15
_PLAIN = ("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")


def sampling_params(asked: Sampling, defaults: Sampling, vocab_size: int) -> dict[str, Any]:
    """The part that is the same for every candidate."""
    params = {}
    for name in _PLAIN:
        if (value := getattr(asked, name)) is not None or (value := getattr(defaults, name)) is not None:
            params[name] = value
    if not 0 < params.get("top_k", 1) < vocab_size:
        params["top_k"] = -1
    if params.get("top_p", 1) < SMALLEST_TOP_P:
        params["top_p"], params["top_k"] = 1.0, 1
    if asked.logit_bias:
        params["logit_bias"] = {str(token): bias for token, bias in asked.logit_bias.items()}
    if asked.stop_token_ids:
        params["stop_token_ids"] = asked.stop_token_ids
    if asked.ignore_eos:
        params["ignore_eos"] = True
    return params


def candidate_seed(seed: int, candidate: int) -> int:
    """Candidate 0 keeps the request's seed. The step is large so that seeds 1 and 2 share no candidate."""
    return (seed + candidate * _GOLDEN_RATIO_64 + 2**63) % 2**64 - 2**63
