"""How model families write tool calls and reasoning. One description serves to read, write and force a call."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from lockgate.table import ToolFormat

Words = tuple[str, ...]
"""Fixed text as the family writes it. In reading, white space around each word is free."""


class Parameters(Struct, frozen=True):
    """Arguments written as one element each."""

    open: str
    key_end: Words
    close: str
    style: str
    """XGrammar's name for this layout."""
    padding: str = ""
    """Stands on both sides of a value and is no part of it."""
    kinds: tuple[str, str] | None = None
    """What follows the key of a string and of a JSON value. Without them, the tool's schema gives the type."""


class CallSyntax(Struct, frozen=True):
    """A block is `opener start CALL (separator CALL)* end`; a call is `call_open NAME name_end BODY call_close`."""

    family: ToolFormat
    opener: str
    body: Literal["json", "python", "envelope"] | Parameters
    """An envelope is one JSON object that holds both name and arguments."""
    start: Words = ()
    call_open: Words = ()
    name_end: Words = ()
    call_close: Words = ()
    separator: str | None = None
    """None if every call has a block of its own."""
    end: Words = ()
    gap: str = ""
    """Between blocks."""
    arguments_key: str = "arguments"
    name_suffix: str = ""
    """A pattern for the call's id, where that follows the name."""
    bare: re.Pattern[str] | None = None
    """How an answer begins that is a block without its opener."""
    other_markers: Words = ()

    @property
    def markup(self) -> str:
        """All of its fixed text, in which to look for the tokenizer's markers."""
        words = [self.opener, *self.start, *self.call_open, *self.name_end, *self.call_close, *self.end]
        if isinstance(self.body, Parameters):
            words += [self.body.open, *self.body.key_end, self.body.close]
        return " ".join([*words, *self.other_markers])

    @property
    def block_head(self) -> str:
        return ("" if self.bare else self.opener) + "".join(self.start)

    def call_head(self, name: str, number: int = 0) -> str:
        if self.body == "envelope":
            name = f'{{"name": {_json(name)}, "{self.arguments_key}": '
        elif self.family == "kimi":
            name = f"{name}:{number}"
        return "".join([*self.call_open, name, *self.name_end])

    @property
    def call_tail(self) -> str:
        return ("}" if self.body == "envelope" else "") + "".join(self.call_close)

    def open_call(self, content: str) -> str:
        """The end of a message, from the opener of a call that it does not close."""
        _, opener, rest = content.rpartition(self.opener)
        closers = self.end or self.call_close
        return opener + rest if opener and not (closers and closers[-1].strip() in rest) else ""

    def write(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        written = [
            self.call_head(name, number) + self._write_arguments(arguments) + self.call_tail
            for number, (name, arguments) in enumerate(calls)
        ]
        blocks = written if self.separator is None else [self.separator.join(written)]
        return self.gap.join(self.block_head + block + "".join(self.end) for block in blocks)

    def _write_arguments(self, arguments: Mapping[str, Any]) -> str:
        body = self.body
        if body == "python":
            return ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        if not isinstance(body, Parameters):
            return _json(arguments)
        parts = []
        for key, value in arguments.items():
            kind = body.kinds[not isinstance(value, str)] if body.kinds else ""
            text = value if isinstance(value, str) else _json(value)
            parts += [body.open, key, *body.key_end, kind, body.padding, text, body.padding, body.close]
        return "".join(parts)


class ReasoningSyntax(Struct, frozen=True):
    open: str
    close: str


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _dsml(block: str, space: str, style: str) -> CallSyntax:
    tag = f"｜DSML｜{space}"
    kinds = (' string="true">', ' string="false">')
    return CallSyntax(
        "deepseek",
        f"<{tag}{block}>",
        Parameters(f'<{tag}parameter name="', ('"',), f"</{tag}parameter>\n", style, kinds=kinds),
        start=("\n",),
        call_open=(f'<{tag}invoke name="',),
        name_end=('">\n',),
        call_close=(f"</{tag}invoke>\n",),
        separator="",
        end=(f"</{tag}{block}>",),
    )


HERMES = CallSyntax(
    "hermes",
    "<tool_call>",
    "envelope",
    call_open=("\n",),
    call_close=("\n</tool_call>",),
    gap="\n",
    other_markers=("<tools>", "</tools>", "<tool_response>", "</tool_response>"),
)
HARMONY = CallSyntax(
    "harmony",
    "<|channel|>",
    "json",
    call_open=("commentary to=functions.",),
    name_end=(" <|constrain|>json<|message|>",),
    other_markers=("<|start|>", "<|end|>", "<|call|>", "<|return|>"),
)
HARMONY_REASONING = ReasoningSyntax("<|channel|>analysis<|message|>", "<|end|>")
HARMONY_TURN = "<|start|>assistant"
HARMONY_ANSWER = "<|channel|>final<|message|>"

# A family's first entry is its default.
CALL_SYNTAXES = (
    HERMES,
    HARMONY,
    CallSyntax(
        "qwen-xml",
        "<tool_call>",
        Parameters("<parameter=", (">",), "</parameter>\n", "qwen_xml", padding="\n"),
        call_open=("\n<function=",),
        name_end=(">\n",),
        call_close=("</function>\n", "</tool_call>"),
        gap="\n",
        other_markers=HERMES.other_markers,
    ),
    CallSyntax(
        "glm",
        "<tool_call>",
        Parameters("<arg_key>", ("</arg_key>", "<arg_value>"), "</arg_value>", "glm_xml"),
        call_close=("</tool_call>",),
        other_markers=HERMES.other_markers,
    ),
    CallSyntax(
        "mistral",
        "[TOOL_CALLS]",
        "json",
        name_end=("[ARGS]",),
        name_suffix=r"\[CALL_ID\]\w*",
        other_markers=("[CALL_ID]",),
    ),
    CallSyntax("mistral", "[TOOL_CALLS]", "envelope", start=("[",), separator=", ", end=("]",)),
    CallSyntax(
        "deepseek",
        "<｜tool▁calls▁begin｜>",
        "json",
        call_open=("<｜tool▁call▁begin｜>",),
        name_end=("<｜tool▁sep｜>",),
        call_close=("<｜tool▁call▁end｜>",),
        separator="",
        end=("<｜tool▁calls▁end｜>",),
    ),
    CallSyntax(
        "deepseek",
        "<｜tool▁calls▁begin｜>",
        "json",
        call_open=("<｜tool▁call▁begin｜>", "function", "<｜tool▁sep｜>"),
        name_end=("\n```json\n",),
        call_close=("\n```", "<｜tool▁call▁end｜>"),
        separator="\n",
        end=("<｜tool▁calls▁end｜>",),
    ),
    _dsml("function_calls", "", "deepseek_xml"),
    _dsml("tool_calls", "", "deepseek_xml"),
    _dsml("calls", " ", "deepseek_v4_1_xml"),
    CallSyntax(
        "kimi",
        "<|tool_calls_section_begin|>",
        "json",
        call_open=("<|tool_call_begin|>", "functions."),
        name_end=("<|tool_call_argument_begin|>",),
        name_suffix=r":\d+",
        call_close=("<|tool_call_end|>",),
        separator="",
        end=("<|tool_calls_section_end|>",),
    ),
    CallSyntax(
        "pythonic",
        "<|python_start|>",
        "python",
        start=("[",),
        name_end=("(",),
        call_close=(")",),
        separator=", ",
        end=("]",),
        bare=re.compile(r"\[\s*[\w.-]+\(\s*(?:[\w-]+\s*=|\))"),
    ),
    CallSyntax(
        "pythonic",
        "<|tool_call_start|>",
        "python",
        start=("[",),
        name_end=("(",),
        call_close=(")",),
        separator=", ",
        end=("]", "<|tool_call_end|>"),
    ),
    CallSyntax(
        "pythonic",
        "<function_calls>",
        "python",
        name_end=("(",),
        call_close=(")",),
        separator="\n",
        end=("</function_calls>",),
    ),
    CallSyntax(
        "llama-json",
        "<|python_tag|>",
        "envelope",
        separator="; ",
        arguments_key="parameters",
        bare=re.compile(r'\{\s*(?:"type":\s*"function",\s*)?"name"\s*:\s*"[^"]+"\s*,\s*"(?:parameters|arguments)"'),
    ),
)

REASONING_SYNTAXES = (
    ReasoningSyntax("<think>", "</think>"),
    ReasoningSyntax("[THINK]", "[/THINK]"),
    ReasoningSyntax("◁think▷", "◁/think▷"),
    ReasoningSyntax("<|channel>thought", "<channel|>"),
)
