"""Checking output against a client's JSON schema, with no network and in bounded time."""

import time
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from lockgate.errors import BadRequest

_CHECK_SECONDS = 2
_CACHED_LENGTH = 32_768
_CLOCK = "x-lockgate-clock"
_DATA = frozenset({"const", "enum", "default", "examples"})
_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

_deadline = ContextVar[float]("deadline")


class Schema:
    def __init__(self, source: str) -> None:
        self._validator = jsonschema_rs.validator_for(
            _with_clock(msgspec.json.decode(source, type=dict[str, Any] | bool)),
            offline=True,
            validate_formats=False,
            # This engine never backtracks.
            pattern_options=jsonschema_rs.RegexOptions(),
            keywords={_CLOCK: _Clock},
        )

    def accepts(self, text: str) -> bool:
        """False too if the answer was not found in time."""
        deadline = time.thread_time() + _CHECK_SECONDS
        _deadline.set(deadline)
        try:
            return self._validator.is_valid(msgspec.json.decode(text)) and time.thread_time() < deadline
        except (ValueError, RecursionError):
            return False


_cached = lru_cache(maxsize=256)(Schema)


def compile_schema(source: str, param: str) -> Schema:
    try:
        return _cached(source) if len(source) <= _CACHED_LENGTH else Schema(source)
    except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        reason = str(error).partition("\n")[0][:200]
        message = (
            f"This strict schema cannot be checked: {reason}. It must be valid JSON Schema, with no remote `$ref` "
            "and no look-around or back-reference in a pattern."
        )
        raise BadRequest("invalid_schema", message, param=param) from error


class _Clock:
    """A keyword that fails once time is up. Being Python, it also lets other threads run."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        pass

    def validate(self, instance: Any) -> None:
        if time.thread_time() > _deadline.get():
            raise ValueError("out of time")


def _with_clock(schema: Any) -> Any:
    """Puts the clock before every reference: only references can make a small schema take exponential time."""
    if isinstance(schema, list):
        return [_with_clock(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    timed: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            timed[keyword] = {name: _with_clock(item) for name, item in value.items()}
        else:
            timed[keyword] = value if keyword in _DATA else _with_clock(value)
    for keyword in _REFERENCES:
        if isinstance(timed.get(keyword), str) and isinstance(others := timed.get("allOf", []), list):
            timed["allOf"] = [*others, {_CLOCK: True}, {keyword: timed.pop(keyword)}]
    return timed
