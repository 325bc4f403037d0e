"""Chooses a replica's transport by the scheme of its URL."""

from lockgate.engine.http import HttpTransport
from lockgate.engine.transport import Transport


def open_transport(url: str, key: str | None) -> Transport:
    if url.startswith("grpc://"):
        # The import is here so that a gateway with no gRPC replica pays nothing for libcurl and protobuf.
        from lockgate.engine.grpc import GrpcTransport

        return GrpcTransport(url.removeprefix("grpc://"))
    return HttpTransport(url, key)
