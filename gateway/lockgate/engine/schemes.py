"""The transport for each kind of address."""

from lockgate.engine.http import HttpTransport
from lockgate.engine.transport import Transport


def open_transport(url: str, key: str | None) -> Transport:
    if url.startswith("grpc://"):
        # Imported here, so that other gateways pay nothing for gRPC's threads and libraries.
        from lockgate.engine.grpc import GrpcTransport

        return GrpcTransport(url.removeprefix("grpc://"))
    return HttpTransport(url, key)
