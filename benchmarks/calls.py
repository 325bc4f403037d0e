"""A load for each thing that users call, at a given scale. Scale 1 is about 800 tokens in and 100 out."""

import base64
import json
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from benchmarks import model
from benchmarks.client import Answer, WrongAnswer
from benchmarks.engines.jobs import TEMPERATURES
from benchmarks.load import FRESH, PROSE, Load, chat_load, conversation

USERS = 8
ALTERNATIVES = 5
_NOTE_TOOL = {"name": "note", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}

Pieces = Callable[[Any], Iterable[str | None]]
"""The pieces of text in one event."""


def _messages(user: int, scale: int) -> list[dict[str, str]]:
    return conversation(4 * scale, 850, user)


def prompt(scale: int) -> str:
    return PROSE[: 3400 * scale] + FRESH


def _stream(path: str, scale: int, body: Callable[[int], dict[str, Any]], pieces: Pieces, expected: str) -> Load:
    def check(answer: Answer) -> None:
        text = "".join(piece or "" for event in answer.events for piece in pieces(json.loads(event)))
        if text.strip() != expected.strip():
            raise WrongAnswer(f"{path} gave the wrong text: {text[:200]!r} ... {answer.body[-300:]!r}")

    common = {"model": model.NAME, "stream": True}
    return Load(USERS, 100 * scale, lambda user: json.dumps(common | body(user)).encode(), check, path)


def _chat_stream(scale: int, of_choice: Pieces, expected: str, **fields: object) -> Load:
    return _stream(
        "/v1/chat/completions",
        scale,
        lambda user: {"messages": _messages(user, scale), "max_tokens": 100 * scale, "temperature": 0, **fields},
        lambda event: (piece for choice in event["choices"] for piece in of_choice(choice)),
        expected,
    )


def chat_streamed(scale: int, *, same_events: bool = False) -> Load:
    return chat_load(USERS, 100 * scale, lambda user: _messages(user, scale), stream=True, same_events=same_events)


def chat_buffered(scale: int) -> Load:
    return chat_load(USERS, 100 * scale, lambda user: _messages(user, scale), stream=False)


def long_prompt(scale: int) -> Load:
    return chat_load(USERS, 16, lambda user: conversation(40 * scale, 1050, user, new=True), stream=False)


def completions(scale: int) -> Load:
    body = {"prompt": prompt(scale), "max_tokens": 100 * scale, "temperature": 0}
    return _stream(
        "/v1/completions",
        scale,
        lambda _: body,
        lambda event: (choice["text"] for choice in event["choices"]),
        model.prose(100 * scale),
    )


def responses(scale: int) -> Load:
    return _stream(
        "/v1/responses",
        scale,
        lambda user: {"input": _messages(user, scale), "max_output_tokens": 100 * scale, "temperature": 0},
        lambda event: [event["delta"]] if event["type"] == "response.output_text.delta" else [],
        model.prose(100 * scale),
    )


def anthropic_messages(scale: int) -> Load:
    def body(user: int) -> dict[str, Any]:
        system, *turns = _messages(user, scale)
        return {"system": system["content"], "messages": turns, "max_tokens": 100 * scale, "temperature": 0}

    return _stream(
        "/v1/messages", scale, body, lambda event: [event.get("delta", {}).get("text")], model.prose(100 * scale)
    )


def tool_call(scale: int) -> Load:
    return _chat_stream(
        scale,
        lambda choice: (call["function"].get("arguments") for call in choice["delta"].get("tool_calls") or ()),
        json.dumps({"text": model.prose(100 * scale - model.FRAME_TOKENS)}),
        tools=[{"type": "function", "function": _NOTE_TOOL}],
    )


def reasoning(scale: int) -> Load:
    expected = model.prose(100 * scale - model.FRAME_TOKENS)
    return _chat_stream(scale, lambda choice: [choice["delta"].get("reasoning_content")], expected)


def logprobs(scale: int, *, same_events: bool = False) -> Load:
    return _chat_stream(
        scale,
        _scored_tokens,
        model.prose(100 * scale),
        logprobs=True,
        top_logprobs=ALTERNATIVES,
        temperature=TEMPERATURES[False, same_events],
    )


def _scored_tokens(choice: Any) -> Iterator[str]:
    for scored in (choice.get("logprobs") or {}).get("content") or ():
        if len(scored["top_logprobs"]) != ALTERNATIVES:
            raise WrongAnswer(f"A token has the wrong alternatives: {scored}")
        yield scored["token"]


def embeddings(scale: int) -> Load:
    """Eight texts of 100 tokens for each step of scale, in base64 as OpenAI's libraries ask for them."""
    texts = [PROSE[start : start + 425] for start in range(0, 3400 * scale, 425)]
    return _embeddings(texts, len(texts), "base64")


def one_embedding(scale: int) -> Load:
    """One text of 100 tokens for each step of scale, as numbers."""
    return _embeddings(PROSE[: 425 * scale], 1, "float")


def _embeddings(texts: str | list[str], count: int, form: str) -> Load:
    body = json.dumps({"model": model.NAME, "input": texts, "encoding_format": form}).encode()
    expected = [array("f", model.vector())] * count

    def check(answer: Answer) -> None:
        given = [item["embedding"] for item in json.loads(answer.body)["data"]]
        if [array("f", base64.b64decode(each) if form == "base64" else each) for each in given] != expected:
            raise WrongAnswer(f"The vectors are not the engine's: {answer.body[:200]!r}")

    return Load(USERS, 0, lambda _: body, check, "/v1/embeddings")
