"""The driver for ModelSocket."""

import json
from contextlib import contextmanager

from tests.support.dialects.result import QUESTION, WEATHER, Result
from tests.support.modelsocket import Client


class ModelSocket:
    name, calls_tools = "modelsocket", True

    def ask(self, gateway, *, max_tokens, stop=None, tools=False, one_call=False):
        with Client(gateway) as client:
            sequence = client.open(tools_enabled=tools)
            if tools:
                sequence.append(json.dumps(WEATHER), "system")
            sequence.append(QUESTION, "user")
            turn = sequence.gen(max_tokens=max_tokens, stop_strings=stop, max_emitted_tools=1 if one_call else None)
            result = Result(client.wire, turn.text, [(call["name"], call["args"]) for call in turn.calls])
            if turn.last["event"] == "seq_closed":
                assert turn.error["cid"]
            else:
                result.finish = "tool_calls" if turn.calls else turn.last["finish_reason"]
                result.completion_tokens = sequence.close().last["output_tokens"]
        return result

    @contextmanager
    def abandon(self, gateway):
        with Client(gateway) as client:
            sequence = client.open()
            sequence.append(QUESTION)
            sequence.send("gen", max_tokens=1000)
            yield


DRIVERS = [ModelSocket()]
