"""Loads and unloads LoRA adapters on running engines, and notes the result on their pods."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

import httpx

from lockgate_operator.backends.replicas import ADAPTERS, Replica
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.engine import ADMIN_KEY, ENGINE_KEY
from lockgate_operator.resources.base import Json

log = logging.getLogger(__name__)
RETRY_SECONDS = 30
# Loading may download, and unloading waits for the adapter's requests to finish.
TIMEOUT = httpx.Timeout(900, connect=3)


async def synchronize(http: httpx.AsyncClient, url: str, keys: Mapping[str, str], wanted: Mapping[str, str]) -> Json:
    """Makes one engine hold exactly the wanted adapters, as far as it will."""

    async def administer(action: str, **body: str) -> str | None:
        headers = {"Authorization": f"Bearer {keys[ADMIN_KEY]}"}
        response = await http.post(f"{url}/{action}_lora_adapter", json=body, headers=headers, timeout=TIMEOUT)
        if response.status_code == httpx.codes.BAD_REQUEST:
            return str(response.json().get("error_message"))[:300]
        return None if response.is_success else f"the engine answered {response.status_code}; see its log"

    listing = await http.get(f"{url}/v1/models", headers={"Authorization": f"Bearer {keys[ENGINE_KEY]}"})
    loaded = {card["id"]: card["root"] for card in listing.raise_for_status().json()["data"] if card.get("parent")}
    failed = {}
    for name in [name for name, source in loaded.items() if wanted.get(name) != source]:
        if cause := await administer("unload", lora_name=name):
            failed[name] = cause
        else:
            del loaded[name]
    for name in [name for name in wanted if name not in loaded]:
        if cause := await administer("load", lora_name=name, lora_path=wanted[name]):
            failed[name] = cause
        else:
            loaded[name] = wanted[name]
    return {"loaded": loaded, "failed": failed}


class AdapterLoader:
    """Works in the background for one backend, so that a slow download delays no pass."""

    def __init__(self, http: httpx.AsyncClient, annotate: Callable[[Json, str, str], Awaitable[None]]) -> None:
        self._http = http
        self._annotate = annotate
        self._attempts: dict[str, tuple[asyncio.Task[None], Mapping[str, str], float]] = {}

    def converge(self, replicas: Sequence[Replica], keys: Mapping[str, str], wanted: Mapping[str, str]) -> None:
        behind = {replica.formation: replica for replica in replicas if replica.adapters.loaded != wanted}
        self._attempts = {key: each for key, each in self._attempts.items() if key in behind or not each[0].done()}
        for key, replica in behind.items():
            if key in self._attempts:
                task, tried, started = self._attempts[key]
                if not task.done() or (tried == wanted and time.monotonic() - started < RETRY_SECONDS):
                    continue
            self._attempts[key] = (asyncio.create_task(self._attempt(replica, keys, wanted)), wanted, time.monotonic())

    async def _attempt(self, replica: Replica, keys: Mapping[str, str], wanted: Mapping[str, str]) -> None:
        try:
            state = await synchronize(self._http, meta.pod_url(replica.leader, meta.ENGINE_PORT), keys, wanted)
            record = json.dumps(state | {"formation": replica.formation}, sort_keys=True)
            await self._annotate(replica.leader, ADAPTERS, record)
        except Exception:
            log.exception("Could not update the adapters, and will try again", extra={"pod": replica.leader_name})
