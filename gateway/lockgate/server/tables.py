"""Where route tables come from. One that cannot be read leaves the last good one in force."""

import asyncio
import base64
import logging
import os
import signal
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from lockgate import metrics
from lockgate.table import TABLE_SECRET_KEY, RouteTable

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
FILE_POLL_SECONDS = 1
WATCH_SECONDS = 60
RETRY_SECONDS = 1

log = logging.getLogger(__name__)
Apply = Callable[[RouteTable], None]


class BadTable(Exception):
    """The message says where and why, and quotes no value: a table holds keys."""


def validate_table(document: object) -> RouteTable:
    try:
        return (
            RouteTable.model_validate_json(document) if type(document) is bytes else RouteTable.model_validate(document)
        )
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc'])) or 'the top level'}: {each['msg']}" for each in error.errors()[:5]
        )
        raise BadTable("; ".join(problems)) from None


def read_config(path: Path) -> RouteTable:
    try:
        documents = [document for document in YAML(typ="safe").load_all(path.read_bytes()) if document is not None]
        if len(documents) != 1:
            raise BadTable(f"expected one YAML document, found {len(documents)}; list all models under `backends`")
        return validate_table(documents[0])
    except OSError as error:
        raise BadTable(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        problem = str(error.problem).partition(" with value")[0]
        raise BadTable(f"{path}:{error.problem_mark.line + 1 if error.problem_mark else 1}: {problem}") from None
    except YAMLError:
        raise BadTable(f"{path}: it is not text in UTF-8") from None
    except BadTable as error:
        raise BadTable(f"{path}: {error}") from None
    except Exception:  # The YAML library lets through whatever making a value raises.
        raise BadTable(f"{path}: a value is not the date or number that it looks like: put it in quotes") from None


class _Freshness:
    def __init__(self) -> None:
        self._confirmed = time.monotonic()
        metrics.TABLE_AGE.set_function(lambda: time.monotonic() - self._confirmed)

    def confirm(self) -> None:
        self._confirmed = time.monotonic()


async def follow_file(path: Path, apply: Apply) -> None:
    """Looks for a change every second, and at once on SIGHUP."""
    freshness, seen, good = _Freshness(), None, True
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(hangup.wait(), FILE_POLL_SECONDS)
        hangup.clear()
        stamp = await asyncio.to_thread(_stamp, path)
        if stamp != seen:
            seen = stamp
            good = await _offer(lambda: read_config(path), apply)
        if good:
            freshness.confirm()


async def follow_secret(namespace: str, name: str, apply: Apply) -> None:
    """The operator touches the ConfigMap of the same name after each write, so that nobody need watch Secrets."""
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    server = httpx.URL(scheme="https", host=host, port=int(os.environ["KUBERNETES_SERVICE_PORT"]))
    trust = ssl.create_default_context(cafile=SERVICE_ACCOUNT / "ca.crt")
    base, timeout = server.join(f"/api/v1/namespaces/{namespace}/"), httpx.Timeout(10, read=WATCH_SECONDS + 10)
    watch = {"watch": "1", "fieldSelector": f"metadata.name={name}", "timeoutSeconds": str(WATCH_SECONDS)}
    freshness, failure = _Freshness(), None
    async with httpx.AsyncClient(base_url=base, verify=trust, timeout=timeout, trust_env=False) as api:
        while True:
            try:
                # The token is rotated on disk.
                api.headers["authorization"] = (
                    f"Bearer {await asyncio.to_thread((SERVICE_ACCOUNT / 'token').read_text)}"
                )
                # A new watch begins with the object as it is, so nothing between two watches is missed.
                async with api.stream("GET", "configmaps", params=watch | {"resourceVersion": "0"}) as events:
                    async for _ in events.raise_for_status().aiter_lines():
                        secret = (await api.get(f"secrets/{name}")).raise_for_status().json()
                        document = base64.b64decode(secret.get("data", {}).get(TABLE_SECRET_KEY, ""))
                        if await _offer(partial(validate_table, document), apply):
                            freshness.confirm()
                        failure = None
                await asyncio.sleep(RETRY_SECONDS / 10)
            except (httpx.HTTPError, OSError, ValueError) as error:
                if failure != (failure := f"{type(error).__name__}: {error}"):
                    log.warning("cannot read the route table; the last one stays in force", extra={"why": failure})
                await asyncio.sleep(RETRY_SECONDS)


async def _offer(read: Callable[[], RouteTable], apply: Apply) -> bool:
    try:
        apply(await asyncio.to_thread(read))
    except BadTable as error:
        metrics.TABLES_REJECTED.inc()
        log.error("the route table is bad; the last good one stays in force", extra={"why": str(error)})
        return False
    return True


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
