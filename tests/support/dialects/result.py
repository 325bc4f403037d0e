"""One generation as any dialect's client sees it.

A driver is a module beside this one with `DRIVERS`, a list of objects that have:

- `name`, and `calls_tools`: whether `ask` takes `tools`;
- `ask(gateway, *, max_tokens, stop=None, tools=False, one_call=False) -> Result`, for the model "m". It asserts that
  a failure has its dialect's form, with no sign of a good ending after it;
- `abandon(gateway)`, a context manager that sends a request and hangs up on leaving.
"""

import json
import socket
from contextlib import contextmanager
from dataclasses import dataclass, field

QUESTION = "What is the weather in Oslo and in Paris?"
WEATHER = {
    "name": "get_weather",
    "description": "The weather in one city",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


@dataclass
class Result:
    wire: str
    """All that the client received."""
    text: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    """Names and arguments."""
    finish: str | None = None
    """stop, length or tool_calls; "finished" where the dialect gives no reason; None for a failure."""
    completion_tokens: int | None = None
    status: int | None = None
    """The HTTP status, where there is one."""


def http_request(path, body, headers=""):
    content = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nhost: x\r\n{headers}content-length: {len(content)}\r\n\r\n".encode() + content


@contextmanager
def abandoned_post(gateway, path, body):
    with socket.create_connection(("127.0.0.1", gateway.port)) as client:
        client.sendall(http_request(path, body))
        yield


def named_events(response):
    """The events of a stream in which each has a name that repeats its `type`."""
    frames = [frame.split("\n") for frame in response.text.removesuffix("\n\n").split("\n\n")]
    events = [json.loads(data.removeprefix("data: ")) for _, data in frames]
    assert [name for name, _ in frames] == [f"event: {event['type']}" for event in events]
    return events
