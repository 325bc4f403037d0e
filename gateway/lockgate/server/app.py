"""The application that clients call."""

import math
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from lockgate.api.callers import key_of
from lockgate.api.endpoints import ENDPOINTS
from lockgate.api.openai.models import model_card, model_list
from lockgate.api.openai.wire import error_body
from lockgate.errors import BadRequest, GatewayError
from lockgate.pipeline import Pipeline
from lockgate.server.connections import ClientConnection
from lockgate.server.exchange import Exchange
from lockgate.server.lifecycle import Lifecycle, health_routes
from lockgate.server.openapi import describe
from lockgate.server.replies import error_headers
from lockgate.server.sockets import SOCKET_PATH, SocketRoute
from lockgate.tenants import Tenant


class ClientApp(FastAPI):
    """POST routes are raw ASGI: FastAPI's own dispatch would cost more than the rest of a short request."""

    def __init__(self, pipeline: Pipeline, lifecycle: Lifecycle) -> None:
        # The browser pages are off: they load scripts from the internet.
        super().__init__(title="Lockgate", docs_url=None, redoc_url=None)
        self._pipeline = pipeline
        self._endpoints = {path: endpoint for endpoint in ENDPOINTS for path in (endpoint.path, f"{endpoint.path}/")}
        self._sockets = SocketRoute(pipeline, lifecycle)
        self.include_router(health_routes(lifecycle))
        self.add_api_route("/v1/models", self.list_models)
        self.add_api_route("/v1/models/{model:path}", self.show_model)
        self.add_exception_handler(GatewayError, self._refuse)
        self.add_exception_handler(HTTPException, self._refuse)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: ClientConnection = scope["state"]["connection"]
        connection.requests, connection.deadline = connection.requests + 1, math.inf
        connection.claim()
        try:
            if not connection.writable.is_set():
                await connection.writable.wait()
            if (endpoint := self._endpoints.get(scope["path"])) and scope.get("method") == "POST":
                await Exchange(endpoint, self._pipeline, scope, receive, send).run()
            elif scope["type"] == "websocket" and scope["path"].rstrip("/") == SOCKET_PATH:
                await self._sockets(scope, receive, send)
            else:
                await super().__call__(scope, receive, send)
        finally:
            connection.requests -= 1

    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or describe(super().openapi(), ENDPOINTS)

    async def list_models(self, request: Request) -> dict[str, object]:
        """The models that this key may use, sleeping ones too."""
        return model_list(self._pipeline.fleet, self._tenant(request))

    async def show_model(self, request: Request, model: str) -> dict[str, object]:
        return model_card(self._pipeline.fleet, model, self._tenant(request))

    def _tenant(self, request: Request) -> Tenant:
        return self._pipeline.fleet.tenants.identify(key_of(dict(request.scope["headers"])))

    async def _refuse(self, request: Request, error: Exception) -> JSONResponse:
        if isinstance(error, GatewayError):
            headers = {name.decode(): value.decode() for name, value in error_headers(error)}
            return JSONResponse(error_body(error), error.status, headers)
        if request.url.path in self._endpoints:
            wrong_method = BadRequest("method_not_allowed", "This route takes POST.")
            return JSONResponse(error_body(wrong_method), 405, {"allow": "POST"})
        routes = ", ".join(endpoint.path for endpoint in ENDPOINTS)
        unknown = BadRequest("unknown_route", f"There is no such route. GET /v1/models, or POST to one of: {routes}.")
        return JSONResponse(error_body(unknown), 404)
