"""A chat template with reasoning and tools, and ways to script and read a model that uses it."""

import json

WINDOW = 2048
TEMPLATE = (
    "{% for tool in tools or () %}{{ tool.function | tojson }}\n{% endfor %}"
    "{% for m in messages %}[{{ m.role }}{% if m.tool_call_id %} {{ m.tool_call_id }}{% endif %}]"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls or () %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}'
    "|{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% if enable_thinking is false %}<think></think>"
    "{% elif reasoning_effort %}({{ reasoning_effort }}){% endif %}{% endif %}"
)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def prompts(engine):
    return [engine.model.decode(request["input_ids"]) for request in engine.requests]


def tokens_until(engine, text, marker):
    """A token limit that falls just before the marker."""
    return len(engine.model.encode(text.partition(marker)[0]))
