"""Reads resources and settings from YAML files, with errors that name the file, the line and the cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

M = TypeVar("M", bound=BaseModel)


class BadFile(Exception):
    """One line for each fault, as `FILE:LINE: cause`."""


def describe(error: ErrorDetails) -> str:
    cause = (
        "there is no such field" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
    )
    return f"{'.'.join(map(str, error['loc']))}: {cause}" if error["loc"] else cause


class _Loader(yaml.SafeLoader):
    """Reads as kubectl does: a date is a string, and a repeated key is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass(frozen=True)
class Document:
    source: str
    node: yaml.Node
    content: Any

    def fault(self, path: Sequence[int | str], cause: str) -> str:
        """Points at the deepest part of the path that the file has."""
        node, line = self.node, self.node.start_mark.line
        for step in path:
            if isinstance(node, yaml.MappingNode) and (pairs := [pair for pair in node.value if pair[0].value == step]):
                line, node = pairs[0][0].start_mark.line, pairs[0][1]
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                node = node.value[step]
                line = node.start_mark.line
        return f"{self.source}:{line + 1}: {cause}"

    def parse(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.content)
        except ValidationError as failure:
            raise BadFile("\n".join(self.fault(error["loc"], describe(error)) for error in failure.errors())) from None


def documents(source: str, data: bytes) -> Iterator[Document]:
    try:
        loader = _Loader(data)
        while loader.check_node():
            node = loader.get_node()
            if node is not None and (content := loader.construct_document(node)) is not None:
                yield Document(source, node, content)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadFile(f"{source}:{line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise BadFile(f"{source}:{line}: this is not UTF-8 text ({error.reason})") from None
    except RecursionError:
        raise BadFile(f"{source}:1: it is nested too deeply") from None
