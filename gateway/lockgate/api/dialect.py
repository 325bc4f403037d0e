"""What a dialect gives the server: its routes, each with a request type and a form for errors."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict

from lockgate.api.operations import Operation
from lockgate.errors import BadRequest, GatewayError


class Unsupported(NamedTuple):
    """A known option that cannot be honoured."""

    why: str
    harmless: Sequence[Any] = ()
    """The values, besides null, that ask for nothing and are therefore accepted."""


def _null_as_empty(value: object) -> object:
    return "" if value is None else value


class ApiRequest(BaseModel):
    """The body of a POST request. Unknown fields are ignored, but for those in `refused`."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, use_attribute_docstrings=True)
    refused: ClassVar[Mapping[str, Unsupported]] = {}

    model: Annotated[str, BeforeValidator(_null_as_empty, json_schema_input_type=str | None)] = ""
    """It may be left out where the key has one model."""

    def translate(self) -> Operation:
        """What the request asks for, with the encoder of its answer. Raises BadRequest."""
        if unknown := self.model_extra:
            refuse_unsupported(unknown, self.refused)
        return self._operation()

    @abstractmethod
    def _operation(self) -> Operation: ...


def refuse_unsupported(given: Mapping[str, Any] | None, refused: Mapping[str, Unsupported], prefix: str = "") -> None:
    """`prefix` is the path of the object that has the `given` fields."""
    for name, value in (given or {}).items():
        option = refused.get(name)
        if option and value is not None and value not in option.harmless:
            param = prefix + name
            raise BadRequest("unsupported_parameter", f"`{param}` is not supported: {option.why}.", param=param)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A POST route."""

    path: str
    other_paths: Sequence[str] = ()
    api: str
    """The route's name in metrics and logs."""
    request_type: type[ApiRequest]
    error_body: Callable[[GatewayError], object]
    streams: bool = False
    id_headers: Sequence[bytes] = (b"x-request-id",)
    """The headers in which the route's clients look for the request's id."""
