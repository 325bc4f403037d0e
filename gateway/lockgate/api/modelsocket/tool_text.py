"""Reads tool definitions out of the system text that ModelSocket's own clients write.

The protocol has no field for them, and a model calls a tool reliably only if its own template has shown it.
Each client writes a first line, and then JSON that is indented, so that only its outer brackets begin a line:

    TypeScript    Use the function 'NAME' to: DESCRIPTION        then the whole definition
    Rust, Python  Use the NAME function to: DESCRIPTION          then the schema of the parameters
    Go            You have access to the following tools:        then an array of definitions, and a closing line
"""

import re
from itertools import islice, pairwise
from typing import Any

import msgspec

from lockgate.generation import Tool
from lockgate.prompt.tools import MAX_TOOLS, MAX_TOOLS_BYTES

_FIRST_LINE = re.compile(
    r"^(?:Use the function '(?P<typescript>[^'\n]{1,256})' to: "
    r"|Use the (?P<rust>\S{1,256}) function to: "
    r"|You have access to the following tools:$)",
    re.MULTILINE,
)
_GO_CLOSING_LINE = "To use a tool, respond with a tool call in the appropriate format."
# Every line between a block's brackets is indented, so a stray bracket in a description begins no block.
_OBJECT_BLOCK = re.compile(r"\n\{\n(?:[ \t].*\n)++\}")
_ARRAY_BLOCK = re.compile(r"\n\[\n(?:[ \t].*\n)++\]")
# A description may quote JSON of its own, so several blocks after each first line are tried.
_BLOCKS_TRIED = 32


class _Definition(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None

    def tool(self) -> Tool:
        return Tool(name=self.name, description=self.description, parameters=self.parameters)


def split_tools(text: str) -> tuple[list[Tool], str]:
    """The tools that the text describes in one of the three layouts, and the rest of the text."""
    if len(text) > MAX_TOOLS_BYTES or ("\n{\n" not in text and "\n[\n" not in text):
        return [], text
    first_lines = list(islice(_FIRST_LINE.finditer(text), MAX_TOOLS + 1))
    if not first_lines:
        return [], text
    tools: list[Tool] = []
    rest = [text[: first_lines[0].start()]]
    bounds = pairwise([*(line.start() for line in first_lines), len(text)])
    for line, (start, end) in zip(first_lines, bounds, strict=True):
        described = _read_section(line, text[line.end() : end])
        if described:
            tools += described[0]
            rest.append(described[1].replace(_GO_CLOSING_LINE, "", 1))
        else:
            rest.append(text[start:end])
    return tools, "\n\n".join(filter(None, map(str.strip, rest)))


def _read_section(first_line: re.Match[str], section: str) -> tuple[list[Tool], str] | None:
    """The tools that follow one first line, and the text after them. None if the text only looks like a layout."""
    shape = _OBJECT_BLOCK if first_line["typescript"] or first_line["rust"] else _ARRAY_BLOCK
    for block in islice(shape.finditer(section), _BLOCKS_TRIED):
        try:
            tools = _read_block(first_line, description=section[: block.start()].strip(), block=block[0])
        except (ValueError, RecursionError):
            continue
        if tools:
            return tools, section[block.end() :]
    return None


def _read_block(first_line: re.Match[str], *, description: str, block: str) -> list[Tool]:
    if name := first_line["typescript"]:
        definition = msgspec.json.decode(block, type=_Definition)
        return [definition.tool()] if definition.name == name else []
    if name := first_line["rust"]:
        schema = msgspec.json.decode(block, type=dict[str, Any])
        is_schema = schema.get("type") == "object" or "properties" in schema
        return [Tool(name=name, description=description, parameters=schema)] if is_schema else []
    if description:
        return []
    return [definition.tool() for definition in msgspec.json.decode(block, type=list[_Definition])]
