"""A Messages request's system prompt and messages, as the pipeline's."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from lockgate.api import fields
from lockgate.api.anthropic.tools import MessagesTool, Toolbox
from lockgate.api.transcript import Transcript, unpack_reasoning
from lockgate.errors import BadRequest
from lockgate.generation import Message, PastCall

# Claude Code opens its system prompt with this line. It changes, so no two prompts would share a cached prefix.
_ATTRIBUTION = "x-anthropic-billing-header:"


class TextBlock(TypedDict):
    type: str
    text: NotRequired[str]
    tool_name: NotRequired[str]


TextBlocks = str | Annotated[list[TextBlock], Field(fail_fast=True)]


class ToolChange(TypedDict):
    type: Literal["tool_reference", "tool_definition"]
    name: NotRequired[str]
    definition: NotRequired[MessagesTool]


class ContentBlock(TextBlock):
    thinking: NotRequired[str]
    signature: NotRequired[str | None]
    id: NotRequired[str]
    name: NotRequired[str]
    input: NotRequired[fields.JsonObject | str]
    tool_use_id: NotRequired[str]
    content: NotRequired[TextBlocks | None]
    is_error: NotRequired[bool | None]
    status: NotRequired[Literal["completed", "failed"] | None]
    tool: NotRequired[ToolChange]


class TurnConfig(TypedDict):
    effort: NotRequired[fields.ReasoningEffort | None]


class InputMessage(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: NotRequired[str | Annotated[list[ContentBlock], Field(fail_fast=True)]]
    clear_at: NotRequired[Literal["next_user_message", "never"] | None]
    output_config: NotRequired[TurnConfig | None]


class History:
    def __init__(self, toolbox: Toolbox) -> None:
        self.effort: str | None = None
        """The last that a system message set."""
        self._toolbox = toolbox
        self._transcript = Transcript()

    def read(self, system: TextBlocks | None, messages: Sequence[InputMessage]) -> list[Message]:
        for text in self._texts(system, "system"):
            self._instruct(text.partition("\n")[2] if text.startswith(_ATTRIBUTION) else text)
        last_user = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
        for index, message in enumerate(messages):
            role, content, param = message["role"], message.get("content"), f"messages[{index}].content"
            if config := message.get("output_config"):
                self.effort = config.get("effort") or self.effort
            else:
                fields.required(content, f"messages[{index}]", "content")
            blocks: list[ContentBlock] = (
                [{"type": "text", "text": content}] if isinstance(content, str) else content or []
            )
            match role:
                case "user":
                    self._user(blocks, param)
                case "assistant":
                    self._assistant(blocks, param)
                case "system":
                    self._system(blocks, param, message.get("clear_at") == "next_user_message" and index < last_user)
        return self._transcript.messages()

    def _user(self, blocks: Sequence[ContentBlock], param: str) -> None:
        # Results come first wherever they stand: templates want them right after their calls.
        texts = []
        for place, block in enumerate(blocks):
            where = f"{param}[{place}]"
            if block["type"] != "tool_result":
                texts.append(self._text(block, where))
                continue
            result = "\n".join(self._texts(block.get("content"), f"{where}.content"))
            if block.get("is_error") or block.get("status") == "failed":
                result = f"Error: {result}"
            self._transcript.result(fields.required(block.get("tool_use_id"), where, "tool_use_id"), result)
        if texts or not blocks:
            self._transcript.say("user", "\n".join(texts))

    def _assistant(self, blocks: Sequence[ContentBlock], param: str) -> None:
        transcript = self._transcript
        transcript.say("assistant", "")
        for place, block in enumerate(blocks):
            where = f"{param}[{place}]"
            match block["type"]:
                case "thinking":
                    shown = block.get("thinking")
                    transcript.reason(shown or unpack_reasoning(block.get("signature"), f"{where}.signature"))
                case "redacted_thinking":
                    pass  # Only Anthropic can read it.
                case "tool_use":
                    call_id = fields.required(block.get("id"), where, "id")
                    name = fields.required(block.get("name"), where, "name")
                    transcript.call(PastCall(call_id, name, block.get("input", "")))
                case _:
                    transcript.say("assistant", self._text(block, where))

    def _system(self, blocks: Sequence[ContentBlock], param: str, cleared: bool) -> None:
        for place, block in enumerate(blocks):
            where = f"{param}[{place}]"
            if block["type"] in ("tool_addition", "tool_removal"):
                name = self._changed_tool(fields.required(block.get("tool"), where, "tool"), f"{where}.tool")
                if block["type"] == "tool_addition":
                    self._toolbox.load(name)
                else:
                    self._toolbox.withdraw(name)
            elif not cleared:
                self._instruct(self._text(block, where))

    def _instruct(self, text: str) -> None:
        if text:
            self._transcript.say("system", text)

    def _changed_tool(self, change: ToolChange, param: str) -> str:
        if change["type"] == "tool_reference":
            return fields.required(change.get("name"), param, "name")
        definition = fields.required(change.get("definition"), param, "definition")
        return self._toolbox.define(definition, f"{param}.definition")

    def _texts(self, content: TextBlocks | None, param: str) -> list[str]:
        if isinstance(content, str):
            return [content]
        return [self._text(block, f"{param}[{place}]") for place, block in enumerate(content or ())]

    def _text(self, block: TextBlock, param: str) -> str:
        match block["type"]:
            case "text":
                return fields.required(block.get("text"), param, "text")
            case "tool_reference":
                name = fields.required(block.get("tool_name"), param, "tool_name")
                return f"The tool {name} is {'now' if self._toolbox.load(name) else 'no longer'} available."
            case "thinking" | "tool_use" | "tool_result" as kind:
                message = f"`{param}` is a {kind} block, which a message of this role cannot hold."
                raise BadRequest("invalid_value", message, param=param)
            case kind:
                raise fields.unsupported_content(kind, param)
