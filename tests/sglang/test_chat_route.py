"""A conversation gives the ids that SGLang's own chat route builds, but for the differences in docs/models.md."""

import json
from pathlib import Path

import deepseek_recipe
import pytest

from lockgate.generation import Completion, Generation, Message, PastCall, Tool, Tools
from lockgate.prompt.encode import encode
from lockgate.prompt.model import Model
from tests.support import chat_route
from tests.support.models import GRANITE, SMOL
from tests.support.own_formats import OWN_FORMATS
from tests.support.processes import run
from tests.support.reading import chat
from tests.support.templates import byte_model_files, hub_files, template_source

# The newest template of each line of models, and older ones that differ in kind.
TEMPLATES = [
    *("qwen2_5", "qwen3", "qwen3_coder", "qwen3_8_v2", "nemotron_3_ultra", "smollm3_v2", "llama3_1", "lfm3_v2"),
    *("olmo3_instruct_v3", "mistral_nemo", "mistral_large_4_v2", "deepseekv3_v6", "deepseekv4_1_flash_1017"),
    *("glm4_7", "glm5_3_v2", "gptoss", "gemma4_v10", "phi4_mini", "cohere2", "minicpm5", "laguna_v4", "inkling"),
    *("muse_glimmer_v2", "muse_spark_v3"),
]

PROPERTIES = {
    "city": {"type": "string", "description": "E.g. <Zürich> & [more]"},
    "days": {"type": "integer", "description": "How many."},
}
TOOLS = Tools(
    [Tool("get_weather", "The sky's state.", {"type": "object", "properties": PROPERTIES, "required": ["city"]})]
)
SYSTEM = Message("system", "Be brief.")
USER = Message("user", "Crème brûlée, 猫; is a[0] < 3?")
REPLY = Message("assistant", "It is so.")
THOUGHT = Message("assistant", "It is so.", "Let me see.")
AGAIN = Message("user", "And then?")
CALLS = [
    PastCall("callnum01", "get_weather", '{"city": "Zürich", "days": 2}'),
    PastCall("callnum02", "get_weather", '{"city": "<>"}'),
]
RESULTS = [Message("tool", "clear <3", call_id=CALLS[0].id), Message("tool", "wet", call_id=CALLS[1].id)]
ROUND = [Message("assistant", calls=CALLS[:1]), RESULTS[0]]
THINKING = {"thinking": True, "enable_thinking": True}
REQUESTS = {
    "completion": Generation("model", Completion(["Hello, [WORD] <b>"])),
    "question": chat(Message("user", "Is [WORD] a word?")),
    "talk": chat(SYSTEM, USER, REPLY, AGAIN),
    "thinking": chat(SYSTEM, USER, THOUGHT, AGAIN, arguments=THINKING),
    "tools": chat(SYSTEM, USER, tools=TOOLS),
    "call": chat(SYSTEM, USER, *ROUND, tools=TOOLS),
    "calls": chat(USER, Message("assistant", "One moment.", calls=CALLS), *RESULTS, tools=TOOLS),
    "reasoned call": chat(
        USER, Message("assistant", "", "Hm.", CALLS[:1]), RESULTS[0], tools=TOOLS, arguments=THINKING
    ),
    "after a call": chat(SYSTEM, USER, *ROUND, REPLY, AGAIN, tools=TOOLS),
    "JSON result": chat(USER, ROUND[0], Message("tool", '{"sky": "<clear>"}', call_id=CALLS[0].id), tools=TOOLS),
}
WITH_CALLS = ["call", "calls", "reasoned call", "after a call", "JSON result"]

# SGLang fails on each of these, or its prompt lacks a part of the request. Only "JSON result" has another cause.
DIFFERENCES = {
    "smollm3_v2": WITH_CALLS,
    "llama3_1": ["calls"],
    "mistral_nemo": ["call", "calls"],
    "deepseekv3_v6": ["tools", *WITH_CALLS],
    "gptoss": ["calls", "reasoned call"],
    "phi4_mini": ["tools", *WITH_CALLS],
    "muse_glimmer_v2": ["calls"],
    "tekken v3": ["thinking", "calls", "reasoned call", "JSON result"],
    "tekken v7": ["thinking", "reasoned call"],
    "tekken v11": ["thinking", "reasoned call"],
}


def files_of(name):
    if name in OWN_FORMATS:
        return OWN_FORMATS[name]()
    if name in (SMOL, GRANITE):
        return hub_files(name)
    if name != "add_bos_token":
        return byte_model_files(template_source(name), words=["[WORD]"])
    files = hub_files(SMOL)
    settings = json.loads(files["tokenizer_config.json"]) | {"tokenizer_class": "LlamaTokenizerFast", name: True}
    return files | {"tokenizer_config.json": json.dumps(settings).encode()}


MODELS = [*TEMPLATES, *OWN_FORMATS, SMOL, GRANITE, "add_bos_token"]


def body_of(generation):
    request = generation.input
    if isinstance(request, Completion):
        return {"prompt": request.prompts[0]}
    body = {"messages": list(map(message_of, request.messages)), "chat_template_kwargs": request.template_arguments}
    for tool in request.tools.definitions if request.tools else ():
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        body.setdefault("tools", []).append({"type": "function", "function": function})
    return body


def message_of(message):
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]
    optional = {"reasoning_content": message.reasoning, "tool_call_id": message.call_id, "tool_calls": calls}
    return {"role": message.role, "content": message.content} | {key: value for key, value in optional.items() if value}


@pytest.fixture(scope="module")
def sglangs_ids(engine_python, tmp_path_factory):
    """Everything is asked at once, because importing SGLang takes long."""
    root = tmp_path_factory.mktemp("models")
    cases = []
    for place, name in enumerate(MODELS):
        folder = root / str(place)
        folder.mkdir()
        for file, content in ({"config.json": b'{"architectures": ["Any"]}'} | files_of(name)).items():
            (folder / file).write_bytes(content)
        cases.append([str(folder), list(map(body_of, REQUESTS.values()))])
    (root / "cases.json").write_text(json.dumps(cases))
    # SGLang's image has its own build of DeepSeek's library. This environment gets DeepSeek's.
    (root / "deepseek_recipe").symlink_to(Path(deepseek_recipe.__file__).parent)
    environment = {"PYTHONPATH": str(root), "HF_HUB_OFFLINE": "1", "SGLANG_HOST_IP": "127.0.0.1"}
    run(engine_python, "-P", chat_route.__file__, root / "cases.json", root / "ids.json", env=environment)
    return dict(zip(MODELS, json.loads((root / "ids.json").read_text()), strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_the_ids_are_those_of_sglangs_own_route(name, sglangs_ids):
    model = Model(files_of(name))
    different = []
    for (label, request), theirs in zip(REQUESTS.items(), sglangs_ids[name], strict=True):
        if model.chat.traits.family or label not in ("tools", *WITH_CALLS):
            ours = list(encode(request, model).prompts[0])
            if ours != theirs:
                different.append(label)
    assert different == DIFFERENCES.get(name, [])
