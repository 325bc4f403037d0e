"""The transport for each kind of address."""

from lockgate.engine.http import HttpTransport
from lockgate.engine.transport import Transport


def open_transport(url: str, key: str | None) -> Transport:
    return HttpTransport(url, key)
