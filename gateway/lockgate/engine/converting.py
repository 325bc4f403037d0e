"""Checks decoded JSON against a type, without the cost of reading that type each time."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

Value = TypeVar("Value")


def converter(kind: type[Value]) -> Callable[[object], Value]:
    """Like `msgspec.convert` to this type. The function raises ValueError for what does not fit."""
    # msgspec remembers what it has worked out about a struct, but not about a list or a union.
    holder: Any = msgspec.defstruct("Holder", [("value", kind)], array_like=True, gc=False)

    def convert(given: object) -> Value:
        value: Value = msgspec.convert((given,), holder).value
        return value

    return convert
