"""Adds the raw ASGI routes to FastAPI's OpenAPI document."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from lockgate.api.dialect import Endpoint

_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "required": ["message", "type"]}},
}


def describe(document: dict[str, Any], endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    schemas, shared = models_json_schema(
        [(endpoint.request_type, "validation") for endpoint in endpoints], ref_template="#/components/schemas/{model}"
    )
    document["info"]["version"] = version("lockgate")
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(shared["$defs"])
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for endpoint in endpoints:
        answers: dict[str, Any] = {"application/json": {}} | ({"text/event-stream": {}} if endpoint.streams else {})
        request = {"application/json": {"schema": schemas[endpoint.request_type, "validation"]}}
        operation: dict[str, Any] = {
            "operationId": endpoint.api,
            "summary": inspect.getdoc(endpoint.request_type),
            "security": [{"key": []}],
            "requestBody": {"required": True, "content": request},
            "responses": {
                "200": {"description": "The answer", "content": answers},
                "default": {"description": "An error", "content": {"application/json": {"schema": _ERROR}}},
            },
        }
        document["paths"][endpoint.path] = {"post": operation}
    return document
