"""Reading tools out of system text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lockgate.api.modelsocket.tool_text import split_tools
from lockgate.generation import Tool
from tests.support.modelsocket_tool_text import LAYOUTS, rust, typescript

PIECES = ["Finds it.", " ", "\n", "{", "}", '\n{\n  "a": 1\n}', "\n[\n", "'", '"', "猫", "Use it"]
descriptions = st.lists(st.sampled_from(PIECES), max_size=4).map(lambda pieces: f"Does {''.join(pieces)}.")
tools = st.fixed_dictionaries(
    {
        "name": st.from_regex(r"[a-zA-Z0-9_]{1,12}", fullmatch=True),
        "description": descriptions,
        "parameters": st.fixed_dictionaries(
            {
                "type": st.just("object"),
                "properties": st.dictionaries(descriptions, st.just({"type": "string"}), max_size=2),
            }
        ),
    }
)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(tools, min_size=1, max_size=3))
def test_every_layout_gives_back_its_tools_and_the_text_around_them(layout, described):
    text = "Be brief.\n" + "".join(layout(*described)) + "\nBe kind."
    assert split_tools(text) == ([Tool(**tool) for tool in described], "Be brief.\n\nBe kind.")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("lines", ["{", "}", "[", "{\n  a", "{\n{\n}", "{\n}\n" * 50, '{\n  "a": 1\n}\n' * 10])
def test_a_description_may_have_brackets_on_lines_of_their_own(layout, lines):
    tool = {"name": "find", "description": f"Does \n{lines}\n.", "parameters": {"type": "object"}}
    assert split_tools("".join(layout(tool))) == ([Tool(**tool)], "")


def test_a_typescript_tool_may_have_no_parameters():
    assert split_tools(*typescript({"name": "now", "description": "Tell the time"})) == (
        [Tool("now", "Tell the time")],
        "",
    )


@pytest.mark.parametrize(
    "text",
    [
        "Use the function 'a' to: count. Answer in JSON.",
        'Use the function \'a\' to: count\n{\n  "name": "b"\n}',
        'Use the count function to: count\n\n{\n  "example": 1\n}',
        "You have access to the following tools:\n- a: counts\n[\n  1\n]",
        "Please " + rust({"name": "a", "description": "count", "parameters": {"type": "object"}})[0].strip(),
    ],
)
def test_text_that_only_looks_like_a_layout_has_no_tools(text):
    assert split_tools(text) == ([], text)
