"""`POST /tokenize` and `POST /detokenize`, as SGLang and vLLM spell them."""

from typing import ClassVar

from pydantic import Field

from lockgate.api import fields
from lockgate.api.dialect import ApiRequest, Endpoint, Refusal
from lockgate.api.openai.chat_messages import ChatMessage, ChatTool, read_message, read_tool
from lockgate.api.openai.wire import error_body
from lockgate.errors import BadRequest
from lockgate.generation import Chat, Generation, Tools
from lockgate.jobs.plan import check_ids
from lockgate.jobs.workers import by_size
from lockgate.pipeline import Pipeline
from lockgate.prompt.chat import MAX_MESSAGES
from lockgate.tenants import Caller


class TokenizeRequest(ApiRequest):
    """Gives the ids of a raw prompt or of a conversation, as an engine would get them."""

    refused: ClassVar = {"add_generation_prompt": Refusal("use `continue_final_message`", [True])}

    prompt: str | None = None
    add_special_tokens: bool = True
    """Whether a raw prompt gets the tokenizer's start tokens."""
    messages: list[ChatMessage] | None = Field(default=None, min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    tools: list[ChatTool] | None = Field(default=None, fail_fast=True)
    chat_template_kwargs: fields.JsonObject | None = None
    continue_final_message: bool = False

    async def answer(self, pipeline: Pipeline, caller: Caller) -> dict[str, object]:
        if (self.prompt is None) == (self.messages is None):
            raise BadRequest("invalid_value", "Send either `prompt` or `messages`.", param="prompt")
        revision = await pipeline.revision(self.model, caller)
        if self.messages:
            chat = Chat(
                [read_message(message, index) for index, message in enumerate(self.messages)],
                Tools([read_tool(tool) for tool in self.tools]) if self.tools else None,
                template_arguments=self.chat_template_kwargs,
                continue_final=self.continue_final_message,
            )
            ids = await pipeline.prompt_ids(Generation(self.model, chat), revision)
        else:
            text = self.prompt or ""
            ids = await by_size(len(text), lambda: revision.model.encode(text, add_start=self.add_special_tokens))
        return {"tokens": ids, "count": len(ids), "max_model_len": revision.window}


class DetokenizeRequest(ApiRequest):
    """Gives the text of token ids, special ones included."""

    tokens: fields.TokenIds

    async def answer(self, pipeline: Pipeline, caller: Caller) -> dict[str, object]:
        model = (await pipeline.revision(self.model, caller)).model
        await by_size(len(self.tokens), check_ids, self.tokens, model.vocab_size, "tokens")
        text = await by_size(len(self.tokens), model.decode, self.tokens)
        # SGLang's clients read `text`, and vLLM's `prompt`.
        return {"text": text, "prompt": text}


TOKENIZE = Endpoint("/tokenize", "tokenize", TokenizeRequest, error_body)
DETOKENIZE = Endpoint("/detokenize", "detokenize", DetokenizeRequest, error_body)
