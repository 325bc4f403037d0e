"""A chat template, run in Jinja's sandbox with the filters and settings that transformers gives it."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset({"first", "last", "index", "index0"})


class Refusal(TemplateError):
    """The template called `raise_exception`."""


class _Generation(Extension):
    """`{% generation %}` marks text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True)).set_lineno(line)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Answers the commonest look-ups, which are always safe, without the sandbox's slow checks."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if kind is LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        if kind is Namespace and attribute[0] != "_":
            try:
                return getattr(obj, attribute)
            except AttributeError:
                return self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if callee is Namespace:
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return Namespace(*args, **kwargs)
        return super().call(context, callee, *args, **kwargs)


def _refuse(message: object) -> NoReturn:
    raise Refusal(str(message))


def _tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


_sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
_sandbox.filters["tojson"] = _tojson
_sandbox.globals["raise_exception"] = _refuse
_sandbox.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)


class Template:
    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        self.source = source
        self._render = _sandbox.from_string(source).root_render_func
        self._fixed = {**_sandbox.globals, **tokens, "tools": None, "documents": None}

    def render(self, variables: dict[str, Any]) -> str:
        # Jinja's own `render` spends longer on copying its globals than a short chat takes.
        return "".join(self._render(Context(_sandbox, self._fixed | variables, None, {})))


class PartsTemplate(Template):
    """Some templates of vision models read a message only as a list of parts, and print nothing for a string."""

    def render(self, variables: dict[str, Any]) -> str:
        messages = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in variables["messages"]]
        return super().render(variables | {"messages": messages})
