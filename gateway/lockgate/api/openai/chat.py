"""`POST /v1/chat/completions`."""

from typing import ClassVar, Literal

from pydantic import Field

from lockgate.api import fields
from lockgate.api.dialect import Endpoint, Generate, Refusal
from lockgate.api.openai.chat_encoder import ChatEncoder
from lockgate.api.openai.chat_messages import ChatMessage, ChatTool, ToolChoice, read_choice, read_message, read_tool
from lockgate.api.openai.options import GenerationRequest
from lockgate.api.openai.wire import error_body
from lockgate.api.options import REFUSED_EXTENSIONS
from lockgate.errors import BadRequest
from lockgate.generation import Chat, Tools
from lockgate.pipeline import Pipeline
from lockgate.prompt.chat import MAX_MESSAGES
from lockgate.tenants import Caller


class ChatRequest(GenerationRequest):
    """Answers a conversation."""

    refused: ClassVar = REFUSED_EXTENSIONS | {
        "audio": Refusal("answers are text"),
        "modalities": Refusal("answers are text", [["text"]]),
        "functions": Refusal("use `tools`", [[]]),
        "function_call": Refusal("use `tool_choice`"),
        "moderation": Refusal("the gateway has no moderation model"),
        "prediction": Refusal("the engine takes no predicted output"),
        "service_tier": Refusal("priority belongs to the key", ["auto", "default"]),
        "store": Refusal("the gateway stores nothing", [False]),
        "verbosity": Refusal("ask for the length in the prompt", ["medium"]),
        "web_search_options": Refusal("the gateway runs no tools; offer a search function in `tools`"),
        "best_of": Refusal("ranking is on /v1/completions", [1]),
        "chat_template": Refusal("set `chatTemplate` on the backend"),
        "echo": Refusal("it is on /v1/completions", [False]),
        "separate_reasoning": Refusal("reasoning is always in `reasoning_content`", [True]),
    }

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    max_completion_tokens: fields.Positive | None = None
    """The default, and the most, is the room left in the context window."""
    max_tokens: fields.Positive | None = None
    logprobs: bool | None = None
    top_logprobs: fields.Alternatives | None = None
    tools: list[ChatTool] | None = Field(default=None, fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    max_emitted_tools: fields.Positive | None = None
    """The most tool calls in this turn. The engine is stopped after the last."""
    max_tool_calls: fields.Count | None = None
    """The most tool calls since the last user message. When they are spent, the model answers in text."""
    reasoning_effort: fields.ReasoningEffort | None = None
    chat_template_kwargs: fields.JsonObject | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    async def answer(self, pipeline: Pipeline, caller: Caller) -> Generate:
        if self.top_logprobs and not self.logprobs:
            message = "`top_logprobs` is allowed only with `logprobs: true`."
            raise BadRequest("top_logprobs_requires_logprobs", message, param="top_logprobs")
        if self.add_generation_prompt == bool(self.continue_final_message):
            message = "`add_generation_prompt` must be the opposite of `continue_final_message`."
            raise BadRequest("unsupported_parameter", message, param="add_generation_prompt")
        chat = Chat(
            [read_message(message, index) for index, message in enumerate(self.messages)],
            self._tools(),
            self.reasoning_effort,
            self.chat_template_kwargs,
            continue_final=bool(self.continue_final_message),
        )
        logprobs = (self.top_logprobs or 0) if self.logprobs else None
        generation = self.generation(chat, self.max_completion_tokens or self.max_tokens, logprobs)
        encoder = ChatEncoder(self.model, generation.n, bool(self.logprobs), self.includes_usage())
        return Generate(generation, encoder, bool(self.stream))

    def _tools(self) -> Tools | None:
        choice = self.tool_choice or "auto"
        mode, allowed = (choice, None) if isinstance(choice, str) else read_choice(choice)
        if not self.tools and mode != "required":
            return None
        max_emitted = 1 if self.parallel_tool_calls is False else self.max_emitted_tools
        return Tools([read_tool(tool) for tool in self.tools or ()], mode, allowed, max_emitted, self.max_tool_calls)


CHAT = Endpoint("/v1/chat/completions", "chat", ChatRequest, error_body, streams=True)
