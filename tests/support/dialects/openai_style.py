"""Drivers for chat, completions and SGLang's `/generate`, which fail alike."""

from tests.support.dialects.result import QUESTION, WEATHER, Result, abandoned_post
from tests.support.gateway import sse


class Driver:
    calls_tools = False

    def __init__(self, stream):
        self.stream = stream
        self.name = f"{self.kind}-{'streamed' if stream else 'buffered'}"

    def ask(self, gateway, **options):
        response = gateway.post(self.path, stream=self.stream, **self.body(**options))
        result = Result(response.text, status=response.status_code)
        *chunks, last = sse(response) if self.stream and response.is_success else [response.json()]
        failed = isinstance(last, dict) and "error" in last
        for chunk in chunks if failed or self.stream else [last]:
            self.read(chunk, result)
        if failed:
            assert last["error"].keys() == {"message", "type", "param", "code"}
            assert result.finish is None and result.completion_tokens is None and "[DONE]" not in response.text
        else:
            assert response.is_success and result.finish and (last == "[DONE]" or not self.stream)
        return result

    def abandon(self, gateway):
        return abandoned_post(gateway, self.path, {"model": "m", "stream": self.stream, **self.body(max_tokens=1000)})

    def body(self, max_tokens, stop=None):
        usage = {"stream_options": {"include_usage": True}} if self.stream else {}
        return {"max_tokens": max_tokens, "stop": stop, **usage}

    def read(self, chunk, result):
        for choice in chunk["choices"]:
            self.read_choice(choice, result)
            result.finish = choice["finish_reason"]
        result.completion_tokens = chunk.get("usage", {}).get("completion_tokens")


class Chat(Driver):
    kind, path, calls_tools = "chat", "/v1/chat/completions", True

    def body(self, tools=False, one_call=False, **options):
        offered = {"tools": [{"type": "function", "function": WEATHER}], "parallel_tool_calls": not one_call}
        messages = [{"role": "user", "content": QUESTION}]
        return {"messages": messages, **super().body(**options), **(offered if tools else {})}

    def read_choice(self, choice, result):
        message = choice["delta" if self.stream else "message"]
        result.text += message.get("content") or ""
        for call in message.get("tool_calls", ()):
            name, arguments = (call["function"]["name"], "") if "id" in call else result.calls.pop()
            result.calls.append((name, arguments + call["function"]["arguments"]))


class Completions(Driver):
    kind, path = "completions", "/v1/completions"

    def body(self, **options):
        return {"prompt": QUESTION, **super().body(**options)}

    def read_choice(self, choice, result):
        result.text += choice["text"]


class Generate(Driver):
    kind, path = "generate", "/generate"

    def body(self, max_tokens, stop=None):
        return {"text": QUESTION, "sampling_params": {"max_new_tokens": max_tokens, "stop": stop}}

    def read(self, chunk, result):
        result.text = chunk["text"]
        if reason := chunk["meta_info"]["finish_reason"]:
            result.finish, result.completion_tokens = reason["type"], chunk["meta_info"]["completion_tokens"]


DRIVERS = [kind(stream) for kind in (Chat, Completions, Generate) for stream in (False, True)]
