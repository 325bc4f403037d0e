"""A generation as prompt ids and token budgets. What could kill or confuse an engine is refused here."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import encode as _to_json

from lockgate.engine.sampling import sampling_params
from lockgate.errors import BadRequest, PromptTooLong, TooLarge
from lockgate.generation import Chat, Completion, Generation, Tools
from lockgate.prompt.dead_ends import refuse_dead_ends
from lockgate.prompt.prepare import Prepared, prepare
from lockgate.routing.backend import Revision

MAX_CANDIDATES = 1024
MAX_TOOLS_BYTES = 4 * 2**20
MAX_GRAMMAR_CHARACTERS = 2**18
# An engine is sent the prompt, the grammar and the options once for each candidate.
MAX_EXPANDED_BYTES = 32 * 2**20
_BYTES_PER_ID = 7
# What rendering one message or tool costs, in characters of plain text.
_CHARACTERS_PER_ITEM = 250
_CHARACTERS_PER_PATTERN = 50_000


class Plan(Struct, frozen=True):
    generation: Generation
    prepared: Prepared
    budgets: Sequence[int]
    """The most tokens to generate, for each prompt."""
    params: dict[str, Any]
    prompt_param: str


def plan_generation(generation: Generation, revision: Revision) -> Plan:
    model, sampling = revision.model, generation.sampling
    match generation.input:
        case Chat(tools=tools):
            param = "messages"
            if tools:
                _check_tools(tools)
        case Completion(prompts=prompts, suffix=suffix, param=param):
            _check_expansion(len(suffix or "") * len(prompts), "suffix")
            for prompt in prompts:
                if not isinstance(prompt, str):
                    check_ids(prompt, model.vocab_size, param)
    _check_options(generation, model.vocab_size)
    prepared = prepare(generation, model, revision.max_prompt)
    if grammar := prepared.plan.constraint:
        refuse_dead_ends(grammar)
    if model.outgrows_vocabulary:
        for ids in prepared.prompts:
            check_ids(ids, model.vocab_size, param)
    # With the end token forbidden, a finished grammar would leave the engine nothing to draw.
    if grammar and sampling.min_tokens:
        message = "`min_tokens` cannot be combined with a grammar, a forced tool call or a strict tool."
        raise BadRequest("min_tokens_with_constraint", message, param="min_tokens")
    budgets = [_budget(generation, len(prompt), revision, param) for prompt in prepared.prompts]
    params = sampling_params(sampling, model.defaults, model.vocab_size)
    if (samples := generation.best_of or generation.n) > 1 or len(budgets) > 1:
        options = len(_to_json(params)) + (len(grammar.source) if grammar else 0)
        _check_expansion(samples * sum(options + _BYTES_PER_ID * len(ids) for ids in prepared.prompts), param)
    return Plan(generation, prepared, budgets, params, param)


def size_of(generation: Generation) -> int:
    """Roughly how much work it is to plan, in characters."""
    size = _size_of_schemas(generation.constraint.source.encode(), 10) if generation.constraint else 0
    match generation.input:
        case Completion(prompts=prompts, suffix=suffix):
            return size + sum(map(len, prompts)) + len(suffix or "") * len(prompts)
        case Chat(messages=messages, tools=tools, template_arguments=arguments):
            for message in messages:
                size += _CHARACTERS_PER_ITEM + len(message.content) + len(message.reasoning or "")
                size += len(message.name or "") + len(message.call_id or "")
                if message.calls:
                    size += _CHARACTERS_PER_ITEM * len(message.calls) + len(_to_json(message.calls))
            size += _size_of_schemas(_to_json(tools), 2) if tools else 0
            return size + (len(_to_json(arguments)) if arguments else 0)


def _size_of_schemas(source: bytes, weight: int) -> int:
    return len(source) * weight + source.count(b'"pattern":"') * _CHARACTERS_PER_PATTERN


def check_ids(ids: Collection[int], vocab_size: int, param: str) -> None:
    if ids and not 0 <= min(ids) <= max(ids) < vocab_size:
        message = f"`{param}` has a token id outside this model's vocabulary, which is 0 to {vocab_size - 1}."
        raise BadRequest("invalid_token_id", message, param=param)


def check_length(tokens: int, revision: Revision, param: str) -> None:
    if not tokens:
        raise BadRequest("empty_prompt", f"`{param}` is empty, or has an empty item.", param=param)
    if tokens > revision.max_prompt:
        raise PromptTooLong(tokens, revision.max_prompt, param)


def _check_options(generation: Generation, vocab_size: int) -> None:
    sampling, source = generation.sampling, generation.input
    check_ids(sampling.logit_bias or (), vocab_size, "logit_bias")
    check_ids(sampling.stop_token_ids, vocab_size, "stop_token_ids")
    prompts = len(source.prompts) if isinstance(source, Completion) else 1
    if prompts * (generation.best_of or generation.n) > MAX_CANDIDATES:
        message = f"A request may ask for {MAX_CANDIDATES} candidates over all its prompts."
        raise BadRequest("too_many_candidates", message, param="n")
    if (grammar := generation.constraint) and not 0 < len(grammar.source) <= MAX_GRAMMAR_CHARACTERS:
        message = f"`{grammar.param}` must have from 1 to {MAX_GRAMMAR_CHARACTERS} characters."
        raise BadRequest("invalid_grammar_size", message, param=grammar.param)
    if sampling.min_tokens and generation.max_tokens is not None and sampling.min_tokens > generation.max_tokens:
        raise BadRequest("min_tokens_exceeds_max", "`min_tokens` is above the token limit.", param="min_tokens")


def _check_expansion(size: int, param: str) -> None:
    if size > MAX_EXPANDED_BYTES:
        message = (
            f"With its prompt, suffix, grammar and options written out for each candidate, a request may have "
            f"{MAX_EXPANDED_BYTES} bytes. Ask for fewer candidates or prompts at a time."
        )
        raise TooLarge("request_too_large", message, param=param)


def _check_tools(tools: Tools) -> None:
    if len(_to_json(tools.definitions)) > MAX_TOOLS_BYTES:
        message = f"A request's tools may have {MAX_TOOLS_BYTES} bytes in all."
        raise BadRequest("tools_too_large", message, param="tools")


def _budget(generation: Generation, tokens: int, revision: Revision, param: str) -> int:
    check_length(tokens, revision, param)
    room, asked = revision.window - tokens, generation.max_tokens
    if asked is not None and asked > room and isinstance(generation.input, Completion):
        message = (
            f"This model's maximum context length is {revision.window} tokens, "
            f"but the prompt has {tokens} and the limit asks for {asked} more."
        )
        raise BadRequest("context_length_exceeded", message, param="max_tokens")
    if (generation.sampling.min_tokens or 0) > room:
        message = f"`min_tokens` is above the {room} tokens that are left in the context window."
        raise BadRequest("min_tokens_exceeds_max", message, param="min_tokens")
    return room if asked is None else min(asked, room)
