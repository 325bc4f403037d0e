"""Encodes a generation's input as prompt ids."""

from msgspec import Struct

from lockgate.errors import BadRequest
from lockgate.generation import Chat, Completion, Generation
from lockgate.output.families.common import INFILL_TOKENS
from lockgate.output.rules import ReadingRules
from lockgate.prompt.chat import render
from lockgate.prompt.huge_chats import refuse_if_far_too_long
from lockgate.prompt.model import MAX_TOKENS, Model
from lockgate.prompt.reading import chat_rules, plain_rules, turns_reasoning_off
from lockgate.prompt.reasoning import skip_reasoning
from lockgate.prompt.tools import ToolUse, decide_tool_use
from lockgate.token_ids import TokenIds, packed
from lockgate.workers import is_huge_work, stop_if_abandoned


class Encoded(Struct, frozen=True):
    """The ids of each prompt, and how to read what follows them."""

    prompts: list[TokenIds]
    rules: ReadingRules


def encode(generation: Generation, model: Model, limit: int = MAX_TOKENS) -> Encoded:
    """Text of more than `limit` tokens is refused early, which spares building a huge list."""
    source = generation.input
    if isinstance(source, Completion):
        rules = plain_rules(generation, model)
        return Encoded(_encode_prompts(source, model, limit), rules)
    try:
        return _encode_chat(source, generation, model, limit)
    except RecursionError:
        message = "A tool, a call or a template argument is nested too deeply."
        raise BadRequest("invalid_value", message, param="tools" if source.tools else "messages") from None


def _encode_prompts(completion: Completion, model: Model, limit: int) -> list[TokenIds]:
    prompts = []
    for prompt in completion.prompts:
        stop_if_abandoned()
        prompts.append(_completion_ids(prompt, completion, model, limit))
    return prompts


def _encode_chat(chat: Chat, generation: Generation, model: Model, limit: int) -> Encoded:
    format = model.chat
    if isinstance(format, str):
        message = f"{format}. Set `chatTemplate` on its backend, or use /v1/completions."
        raise BadRequest("no_chat_template", message, param="messages")
    traits = format.traits
    if is_huge_work():
        refuse_if_far_too_long(chat, model, traits, limit)
    if chat.tools:
        model.guard.admit((chat.messages, chat.template_arguments), "messages", encoded=chat.tools.definitions_json)
        tool_use = decide_tool_use(chat.tools, chat.messages, traits.family, generation.constraint)
    else:
        model.guard.admit(chat, "messages")
        tool_use = ToolUse(constraint=generation.constraint)

    text, start = render(chat, tool_use.shown, model, format)
    if turns_reasoning_off(chat, traits):
        text, start = skip_reasoning(text, start, traits, may_call=tool_use.rules is not None)
    rules = chat_rules(chat, generation, model, traits=traits, tool_use=tool_use, start=start)
    return Encoded([model.encode(text, add_start=False, limit=limit, param="messages")], rules)


def _completion_ids(prompt: str | list[int], completion: Completion, model: Model, limit: int) -> TokenIds:
    add_start = completion.add_start
    if not completion.suffix:
        return model.encode(prompt, add_start=add_start, limit=limit) if isinstance(prompt, str) else packed(prompt)
    before, between, after = _infill_tokens(model)
    model.guard.admit(completion.suffix, "suffix")
    tail = between + model.guard.text(completion.suffix) + after
    if isinstance(prompt, str):
        return model.encode(before + prompt + tail, add_start=add_start, limit=limit)
    return model.encode(before, add_start=add_start) + packed(prompt) + model.encode(tail, add_start=False, limit=limit)


def _infill_tokens(model: Model) -> tuple[str, str, str]:
    for tokens in INFILL_TOKENS:
        if all(map(model.has_token, tokens)):
            return tokens
    message = "This model has no fill-in-the-middle tokens, so it cannot take a suffix."
    raise BadRequest("unsupported_parameter", message, param="suffix")
