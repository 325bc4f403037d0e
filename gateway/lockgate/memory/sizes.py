"""What Python's objects take in memory."""

import gc
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType

from msgspec import Struct
from msgspec.structs import astuple

# A place in a list, and an integer of its own.
ID_BYTES = 40
# The allocator rounds each object up by about this much.
_SLACK_BYTES = 8
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)
_LEAVES = frozenset({str, bytes, int, float})


def joined_size(pieces: Sequence[str]) -> int:
    """The bytes of the text that these pieces make. Each of its characters takes as many as the widest does."""
    if len(pieces) == 1:
        return sys.getsizeof(pieces[0])
    widths = (sys.getsizeof(piece + " ") - sys.getsizeof(piece) for piece in pieces if not piece.isascii())
    return sys.getsizeof("") + sum(map(len, pieces)) * max([1, *widths])


def deep_size(root: object) -> int:
    """The bytes of an object and of all that it refers to. It takes about a second for a million objects."""
    size = 0
    seen: set[int] = set()
    pending = [root]
    while pending:
        value = pending.pop()
        kind = type(value)
        # Only long texts are worth remembering among the leaves, and they are often referred to twice.
        if kind not in _LEAVES or sys.getsizeof(value) > 1024:
            if value is None or id(value) in seen or isinstance(value, _SHARED):
                continue
            seen.add(id(value))
            if isinstance(value, dict):
                pending += value.keys()
                pending += value.values()
            else:
                pending += astuple(value) if isinstance(value, Struct) else gc.get_referents(value)
        size += sys.getsizeof(value) + _SLACK_BYTES
    return size
