"""ModelSocket on real Granite."""

import json

from tests.support.dialects.result import WEATHER
from tests.support.gateway import Gateway, backend
from tests.support.modelsocket import Client


def test_a_tool_loop(granite_url):
    with Gateway() as gateway:
        gateway.serve(backend(granite_url))
        with Client(gateway) as client:
            sequence = client.open(tools_enabled=True)
            # As the TypeScript client describes a tool.
            described = f"'{WEATHER['name']}': {WEATHER['description']}\n{json.dumps(WEATHER, indent=2)}\n\n"
            sequence.append(described, "system", hidden=True)
            sequence.append("What is the weather in Paris?", "user")

            turn = sequence.gen(temperature=0, max_tokens=32, max_emitted_tools=1)
            calls = [(call["name"], json.loads(call["args"])) for call in turn.calls]
            assert calls == [("get_weather", {"city": "Paris"})], turn
            answer = sequence.answer(turn, '{"celsius": 17, "sky": "cloudy"}')

            assert answer.last.items() >= {"event": "seq_gen_finish", "cid": turn.last["cid"]}.items()
            assert "17" in answer.text
            assert sequence.close().last["cached_input_tokens"] > 50
