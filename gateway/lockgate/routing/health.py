"""Brings a replica into rotation after a validated generation, and watches it while it is there."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Protocol

from lockgate.engine.probe import probe
from lockgate.errors import (
    EngineFull,
    EngineLost,
    EngineSilent,
    EngineUnreachable,
    GatewayError,
    ReplicaFault,
    UnusableModel,
)
from lockgate.routing.model_store import ModelStore, Source
from lockgate.routing.replica import Replica
from lockgate.table import Limits, Task

POLL_SECONDS = 2.0
IDLE_POLL_SECONDS = 10.0
FIRST_RETRY_SECONDS = 0.2
# An engine that answers neither streams nor `/ready` for this long is frozen, or its node is gone.
SILENT_SECONDS = 10.0

log = logging.getLogger(__name__)


class Owner(Protocol):
    limits: Limits

    def replica_ready(self, replica: Replica) -> None: ...

    def replica_failed(self, replica: Replica, reason: str, message: str) -> None: ...


class Monitor:
    """Runs until its replica has left the table and finished its work."""

    def __init__(self, replica: Replica, owner: Owner, source: Source, task: Task, store: ModelStore) -> None:
        self._replica = replica
        self._owner = owner
        self._source = source
        self._task = task
        self._store = store
        self._silence: tuple[float, float] | None = None
        """When the engine was last heard, and when the first poll after that was sent in vain."""

    async def run(self) -> None:
        replica, pause = self._replica, FIRST_RETRY_SECONDS
        try:
            while not replica.retired or replica.running:
                try:
                    if replica.state == "ready":
                        pause = FIRST_RETRY_SECONDS
                        await self._until_poll_is_due()
                    if replica.state == "failed":
                        await asyncio.sleep(pause)
                        pause = min(pause * 2, POLL_SECONDS)
                    await self._poll()
                except UnusableModel as error:
                    self._owner.replica_failed(
                        replica, "TokenizerUnavailable", f"Its tokenizer cannot be used: {error}"
                    )
                except GatewayError as error:
                    self._owner.replica_failed(replica, reason_for(error), error.message)
                except Exception:
                    log.exception("checking a replica failed", extra={"replica": replica.name})
                    self._owner.replica_failed(replica, "Unreachable", "The gateway could not check it.")
        finally:
            await replica.transport.close()

    async def _until_poll_is_due(self) -> None:
        """Idle replicas are asked less often: a gateway may have hundreds."""
        replica, heard = self._replica, self._replica.transport.last_heard
        for _ in range(int(IDLE_POLL_SECONDS / POLL_SECONDS)):
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await replica.ejected.wait()
            if replica.state != "ready" or replica.retired or replica.running or replica.transport.last_heard != heard:
                return

    async def _poll(self) -> None:
        replica, transport = self._replica, self._replica.transport
        heard, asked = transport.last_heard, time.monotonic()
        try:
            ready = await transport.is_ready()
        except (EngineSilent, EngineUnreachable) as fault:
            if transport.last_heard != heard and isinstance(fault, EngineSilent):
                return
            if self._silence is None or self._silence[0] != transport.last_heard:
                self._silence = transport.last_heard, asked
            if time.monotonic() - self._silence[1] >= SILENT_SECONDS:
                transport.interrupt()
            raise
        if not ready:
            raise EngineLost("engine_not_ready", "The engine is starting or shutting down.")
        if replica.state != "ready" and not replica.retired:
            await self._admit()

    async def _admit(self) -> None:
        replica = self._replica
        info = await replica.transport.describe()
        if info.embeds != (self._task == "embed"):
            actual = "embed" if info.embeds else "generate"
            raise ReplicaFault("wrong_task", f"The engine's task is {actual}: set the backend's `task` to that.")
        # The same address may have come back with another model. The hub is not asked again if it has not.
        if self._source.files_url or info != getattr(replica, "info", None):
            replica.model, replica.weights = await self._store.load(self._source, info)
        replica.info = info
        model = replica.model
        # An engine that is too full for the probe is working.
        with suppress(EngineFull):
            ids = model.encode("Hello")
            replica.vector_width = await probe(replica.transport, info, ids, model.vocab_size, self._owner.limits)
        self._owner.replica_ready(replica)


def reason_for(error: GatewayError) -> str:
    return "Unreachable" if isinstance(error, EngineLost | EngineSilent) else "GenerationFailed"
