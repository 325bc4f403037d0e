"""Renders a chat as the text of a prompt, and says where that leaves the model."""

from collections.abc import Sequence
from typing import Any

from lockgate.errors import BadRequest
from lockgate.generation import Chat, Tool
from lockgate.output.formats import HARMONY_ANSWER, HARMONY_REASONING, HERMES, ReasoningSyntax
from lockgate.output.plan import Start
from lockgate.output.values import to_json
from lockgate.prompt.control import GUARD
from lockgate.prompt.conversation import Turn, add_system_text, template_turns
from lockgate.prompt.model import ChatFormat, Model
from lockgate.prompt.template import Refusal, Template
from lockgate.prompt.tools import describe
from lockgate.prompt.traits import EFFORTS, Traits

MAX_MESSAGES = 10_000

_RESERVED = frozenset({"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"})
_CUT = f"@{GUARD[::-1]}@"


def render(chat: Chat, tools: Sequence[Tool], model: Model, format: ChatFormat) -> tuple[str, Start]:
    if not 0 < len(chat.messages) <= MAX_MESSAGES:
        raise BadRequest("invalid_value", f"A chat needs from 1 to {MAX_MESSAGES} messages.", param="messages")
    traits, template = format.traits, format.template
    turns = template_turns(chat.messages, traits, model.guard)
    variables: dict[str, Any] = {"messages": turns, "add_generation_prompt": True}
    if chat.reasoning_effort is not None:
        variables |= _effort(chat.reasoning_effort, format)
    if chat.template_arguments:
        variables |= _arguments(chat, model)
    if tools:
        template = format.tool_template
        described = [model.guard.data(describe(tool, complete=traits.needs_whole_tools)) for tool in tools]
        if traits.shows_tools:
            variables["tools"] = described
        else:
            listed = "\n".join(to_json(tool["function"]) for tool in described)
            add_system_text(turns, f"You can use these tools:\n{listed}\n\n{model.tool_instructions}", traits)
    if chat.tools and chat.tools.explains_syntax and model.tool_instructions:
        _explain_calls(turns, model.tool_instructions, traits)
    if chat.skip_prelude and traits.system and turns[0]["role"] not in ("system", "developer"):
        # To the template this is a system message, and to the tokenizer an empty one.
        turns.insert(0, {"role": "system", "content": GUARD})
    if chat.continue_final:
        return _continue(template, variables, turns, traits.reasoning)
    text = _run(template, variables)
    return text, _start(text, traits.reasoning)


def skip_reasoning(text: str, start: Start, format: ChatFormat, *, calls: bool) -> tuple[str, Start]:
    """Ends reasoning that the template has no switch for."""
    syntax = format.traits.reasoning
    if syntax is HARMONY_REASONING:
        return (text + HARMONY_ANSWER, "answer") if start == "turn" and not calls else (text, start)
    if syntax and start == "reasoning":
        text += syntax.close + format.traits.reasoning_gap
    return text, "answer"


def _explain_calls(turns: list[Turn], instructions: str, traits: Traits) -> None:
    if traits.calls is HERMES and turns[0]["role"] == "system":
        # These models learned to find their tools in such tags. Without them, small ones leave a call's tags out too.
        turns[0]["content"] = f"You have access to these tools:\n<tools>\n{turns[0]['content']}\n</tools>"
        example = instructions.partition("\n")[2]
        instructions = f"Write each tool call within <tool_call></tool_call> tags:\n{example}"
    add_system_text(turns, instructions, traits)


def _effort(effort: str, format: ChatFormat) -> dict[str, Any]:
    if effort != "none" and effort not in EFFORTS:
        message = f"The reasoning effort must be none or one of {', '.join(EFFORTS)}."
        raise BadRequest("invalid_value", message, param="reasoning_effort")
    thinks = effort != "none"
    variables: dict[str, Any] = {"enable_thinking": thinks, "thinking": thinks}
    if effort in format.traits.efforts:
        variables["reasoning_effort"] = format.traits.efforts[effort]
    return variables


def _arguments(chat: Chat, model: Model) -> dict[str, Any]:
    arguments = chat.template_arguments or {}
    for name in arguments:
        if name in _RESERVED or name.endswith("_token"):
            message = f"The template argument {name[:100]!r} is not the client's to set."
            raise BadRequest("invalid_value", message, param="chat_template_kwargs")
    return {name: model.guard.data(value) for name, value in arguments.items()}


def _run(template: Template, variables: dict[str, Any]) -> str:
    try:
        return template.render(variables)
    except Refusal as error:
        reason = str(error).replace(GUARD, "")[:300]
        raise BadRequest("template_refused", f"The chat template refused: {reason}", param="messages") from error
    except Exception as error:  # A template is a program, and fails in any way on input that it does not expect.
        reason = f"{type(error).__name__}: {str(error).replace(GUARD, '')[:200]}"
        raise BadRequest("template_failed", f"The chat template failed with {reason}", param="messages") from error


def _start(prompt: str, syntax: ReasoningSyntax | None) -> Start:
    if syntax is None:
        return "answer"
    tail = prompt[-100:].rstrip()
    return "reasoning" if tail.endswith(syntax.open) else "answer" if tail.endswith(syntax.close) else "turn"


def _continue(
    template: Template, variables: dict[str, Any], turns: list[Turn], syntax: ReasoningSyntax | None
) -> tuple[str, Start]:
    final = turns[-1]
    content: str = final["content"]
    if "tool_calls" in final:
        raise BadRequest("invalid_value", "A message with tool calls cannot be continued.", param="messages")
    thinks = syntax is not None and content.lstrip().startswith(syntax.open)
    if final["role"] == "assistant" and len(turns) > 1 and "reasoning" not in final and (thinks or not content):
        # In a message, a template would move or close the reasoning.
        text = _run(template, variables | {"messages": turns[:-1]})
        start = _start(text, syntax)
        if syntax is None or not content:
            return text, start
        if start != "turn":
            text = text.rstrip().removesuffix(syntax.close).rstrip().removesuffix(syntax.open)
        return text + content, "answer" if syntax.close in content else "reasoning"
    final["content"] = f"{content}{_CUT} "
    text, cut, rest = _run(template, variables | {"add_generation_prompt": False}).rpartition(_CUT)
    if not cut:
        raise BadRequest("template_failed", "The chat template leaves out the message to continue.", param="messages")
    # A template that trims the message has taught the model that no space ends one.
    return text if rest.startswith(" ") or not content else text.rstrip(), "answer"
